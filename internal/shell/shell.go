// Package shell writes the commands that messages suggest, so that they can be
// pasted into a POSIX shell whatever the IDs in them contain.
package shell

import (
	"regexp"
	"strings"
)

var bare = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// Quote returns s as one word, in quotes only if it needs them.
func Quote(s string) string {
	if bare.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Command returns the stepkeep command with the given arguments.
func Command(words ...string) string {
	command := "stepkeep"
	for _, word := range words {
		command += " " + Quote(word)
	}
	return command
}
