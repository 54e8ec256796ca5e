// Package credential recognizes credentials by their names, and hides them so that none is recorded.
package credential

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Mask stands where a credential was.
const Mask = "[hidden]"

var (
	// name does not match page_token and the like, which are part of what a request asks for.
	name = regexp.MustCompile(
		`(?i)auth|cookie|credential|password|secret|signature|key$|^(sig|token)$|(access|api|security|session)[-_]?token$`)
	// parameter matches a query parameter, even after an ampersand that HTML or JSON has escaped.
	parameter = regexp.MustCompile(`([?&](?:amp;)?|\\u0026)([\w.-]+)=[^\s&"'<>#\\]+`)
	password  = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/?#"]+@`)
)

// Named reports whether a header or a query parameter of this name may hold a credential.
func Named(s string) bool { return name.MatchString(s) }

// NamedField is Named for a field of an error, where any name that ends in "token" counts too.
func NamedField(s string) bool { return Named(s) || strings.HasSuffix(strings.ToLower(s), "token") }

// HideInURLs hides the passwords and credentials of the URLs in a text. They stay URLs,
// which is why a password gets no brackets.
func HideInURLs(text string) string {
	for _, key := range keysInPaths() {
		text = strings.ReplaceAll(text, key, Mask)
	}
	text = password.ReplaceAllString(text, "${1}hidden@")
	return parameter.ReplaceAllStringFunc(text, func(match string) string {
		if m := parameter.FindStringSubmatch(match); Named(m[2]) {
			return m[1] + m[2] + "=" + Mask
		}
		return match
	})
}

// maxKeysInPaths bounds what a process remembers of keys that rotate.
const maxKeysInPaths = 256

// inPaths has the keys that NoteInPath was given, newest last. Its slice is replaced, and never changed.
var inPaths struct {
	sync.Mutex
	keys []string
}

// NoteInPath makes [HideInURLs] hide a key that a request has in its path. No name marks the key
// there, and HTTP clients put the URL in errors that the caller may go on to record.
func NoteInPath(key string) {
	inPaths.Lock()
	defer inPaths.Unlock()
	keys := slices.DeleteFunc(slices.Clone(inPaths.keys), func(known string) bool { return known == key })
	keys = append(keys, key)
	inPaths.keys = keys[max(0, len(keys)-maxKeysInPaths):]
}

func keysInPaths() []string {
	inPaths.Lock()
	defer inPaths.Unlock()
	return inPaths.keys
}
