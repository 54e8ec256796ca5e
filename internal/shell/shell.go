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

// groups are the commands whose second word is a part of their name.
var groups = []string{"checkpoint", "workspace", "memory"}

// arguments says how many a command has, if it is suggested with flags after them.
var arguments = map[string]int{"resume": 1, "rewind": 2, "checkpoint verify": 2}

// Command returns the stepkeep command with the given arguments. If one starts with
// a dash, -- goes before them all. Flags may be appended either way: stepkeep
// reads flags again once a command has all its arguments.
func Command(words ...string) string {
	name := 1
	if slices.Contains(groups, words[0]) {
		name = min(2, len(words))
	}
	args := words[name:]
	if n, ok := arguments[strings.Join(words[:name], " ")]; ok {
		args = args[:min(n, len(args))]
	}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		words = slices.Concat(words[:name], []string{"--"}, words[name:])
	}
	command := "stepkeep"
	for _, word := range words {
		command += " " + Quote(word)
	}
	return command
}
