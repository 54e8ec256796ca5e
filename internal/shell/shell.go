// Package shell writes the commands that messages suggest, so that they can be
// pasted into a POSIX shell whatever the IDs in them contain.
package shell

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var bare = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// Quote returns s as one word, in quotes only if it needs them. A character that a terminal cannot show
// is written as a call of printf. A line break is the exception, since a shell would drop it from printf's output.
func Quote(s string) string {
	if bare.MatchString(s) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '\'':
			b.WriteString(`'\''`)
		case r == '\n', Visible(r) && r != utf8.RuneError:
			b.WriteRune(r)
		default:
			b.WriteString(`'"$(printf '`)
			for _, char := range []byte(s[:size]) {
				fmt.Fprintf(&b, `\%03o`, char)
			}
			b.WriteString(`')"'`)
		}
		s = s[size:]
	}
	return "'" + b.String() + "'"
}

// Visible says whether a terminal can be given r as it is.
func Visible(r rune) bool {
	// The two joiners are part of how Persian, Indic scripts and emoji are spelled.
	return unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d'
}

// Join quotes each word, and puts a space between them.
func Join(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// groups are the commands whose second word is a part of their name.
var groups = []string{"checkpoint", "workspace", "memory"}

// arguments has the number of arguments of each command that is suggested with flags after its arguments.
var arguments = map[string]int{"resume": 1, "resolve": 2, "rewind": 2, "checkpoint verify": 2}

// Command returns the stepkeep command with the given arguments. If one starts with
// a dash, -- goes before them all. Flags may be appended either way: stepkeep
// reads flags again once a command has all its arguments, optional ones included.
//
// The first word may go on with flags, as in "steps --all". They are taken as they
// are, and are put where they cannot pass for an argument.
func Command(words ...string) string {
	name, args := words[0], words[1:]
	flags := ""
	if i := strings.Index(name, " -"); i >= 0 {
		name, flags = name[:i], name[i:]
	}
	if slices.Contains(groups, name) && len(args) > 0 {
		name += " " + args[0]
		args = args[1:]
	}
	own := args
	if n, ok := arguments[name]; ok {
		own = args[:min(n, len(args))]
	}
	if slices.ContainsFunc(own, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		return "stepkeep " + name + flags + " -- " + Join(args)
	}
	return strings.TrimSuffix("stepkeep "+name+" "+Join(args), " ") + flags
}
