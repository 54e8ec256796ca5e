// Package display formats the API's messages for a terminal or a script. It makes
// no calls.
//
// Agents choose most of the text in a workflow, so it may hold anything. The
// functions that take an io.Writer escape all that they write. Those that return
// a string do not escape it, unless they say otherwise.
package display

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/stepkeep/stepkeep/internal/shell"
)

// Line writes one formatted line, escaped.
func Line(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, Escape(fmt.Sprintf(format, args...)))
}

// Escape spells out, as Go would, whatever a terminal might act on or hide:
// control characters, line breaks, bidirectional controls and invalid UTF-8.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if shell.Visible(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// Abbreviate cuts s to at most limit characters, and marks the cut.
func Abbreviate(s string, limit int) string {
	for i := range s {
		if limit == 0 {
			return s[:i] + "…"
		}
		limit--
	}
	return s
}

// Count gives "1 step" or "2 steps".
func Count[N int | uint32 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// YesNo gives "yes" or "no".
func YesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
