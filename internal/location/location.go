// Package location distinguishes the two places where a journal can be kept: a data
// directory and a PostgreSQL URL. None of its messages has a password in it.
package location

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	postgres = regexp.MustCompile(`(?i)^\s*postgres(ql)?://`)
	// database matches what is meant as a connection string, however it is mistyped.
	database = regexp.MustCompile(`(?i)://|^\s*postgres(ql)?:|(^|\s)(host|dbname|password)\s*=`)
	// oneUser allows an @ only where it ends the user and the password. With any other,
	// a part of the password would pass for the host or the database, and be shown.
	oneUser = regexp.MustCompile(`^([^@/?#]*@)?[^@]*$`)
)

// IsURL reports whether s is meant to name a database, and so must not become a directory.
func IsURL(s string) bool { return database.MatchString(s) }

// URL returns s as PostgreSQL's driver takes it.
func URL(s string) (string, error) {
	scheme := postgres.FindString(s)
	rest := strings.TrimSpace(s[len(scheme):])
	if scheme == "" {
		return "", errors.New("it is no PostgreSQL URL; write postgres://USER@HOST:PORT/DATABASE")
	}
	if !oneUser.MatchString(rest) {
		return "", errors.New("it has an @ out of place; " +
			"percent-encode the password, or put it in $PGPASSWORD, and write any other @ as %40")
	}
	return "postgres://" + rest, nil
}

// shown are the parameters of a URL that are surely no secret, and say where it leads.
var shown = []string{"host", "hostaddr", "port", "user", "dbname", "service", "schema", "sslmode", "sslrootcert"}

// Show returns a directory as it is, and a URL without its secrets.
func Show(s string) string {
	if !IsURL(s) {
		return s
	}
	clean, err := URL(s)
	if err != nil {
		return "a malformed URL"
	}
	rest, query, _ := strings.Cut(strings.TrimPrefix(clean, "postgres://"), "?")
	if userinfo, hosts, ok := strings.Cut(rest, "@"); ok {
		user, _, _ := strings.Cut(userinfo, ":")
		rest = user + "@" + hosts
	}
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name) // A malformed name becomes empty, and so is dropped.
		return !slices.Contains(shown, name)
	})
	return strings.TrimSuffix("postgres://"+rest+"?"+strings.Join(kept, "&"), "?")
}
