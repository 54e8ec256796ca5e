// Package shell writes the commands that messages suggest, so that they can be
// pasted into a POSIX shell whatever the IDs in them contain.
package shell

import (
	"regexp"
	"slices"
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

// Command returns the stepkeep command with the given arguments. If one starts with
// a dash, -- goes before them all. Flags may be appended either way: stepkeep
// reads flags again once a command has all its arguments.
func Command(words ...string) string {
	args := words[1:]
	if words[0] == "resume" { // it has one argument, and the words after that are flags
		args = args[:min(1, len(args))]
	}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		words = slices.Concat(words[:1], []string{"--"}, words[1:])
	}
	command := "stepkeep"
	for _, word := range words {
		command += " " + Quote(word)
	}
	return command
}
