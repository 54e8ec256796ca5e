package display

import (
	"encoding/json"
	"strings"
)

// Indenting multiplies a document's size by its depth. An agent chooses both, so both are limited.
const (
	// lineLimit is the length of the longest JSON that is too short to indent.
	lineLimit = 100
	// indentLimit is the length of the longest JSON that is indented.
	indentLimit = 1 << 20
	// indentDepth is how many levels are indented. What lies deeper stays on one line.
	indentDepth = 12
)

// JSONLines gives all of a document: indented, unless it is short or very long.
func JSONLines(document []byte) []string {
	text := compact(string(document))
	if len(text) <= lineLimit || len(text) > indentLimit || !json.Valid(document) {
		return []string{text}
	}
	return strings.Split(indent(text, indentDepth), "\n")
}

// indent lays out JSON that is valid and compact, down to a depth.
func indent(text string, maxDepth int) string {
	var b strings.Builder
	depth := 0
	inString := false
	breakLine := func(level int) {
		if depth <= maxDepth {
			b.WriteString("\n" + strings.Repeat("  ", level))
		}
	}
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch pair := text[i:min(i+2, len(text))]; {
		case inString && c == '\\', !inString && (pair == "{}" || pair == "[]"):
			b.WriteString(pair)
			i++
		case inString || c == '"':
			b.WriteByte(c)
			if c == '"' {
				inString = !inString
			}
		case c == '{' || c == '[':
			b.WriteByte(c)
			depth++
			breakLine(depth)
		case c == '}' || c == ']':
			breakLine(depth - 1)
			depth--
			b.WriteByte(c)
		case c == ',':
			b.WriteByte(c)
			breakLine(depth)
		case c == ':' && depth <= maxDepth:
			b.WriteString(": ")
		default:
			b.WriteByte(c)
		}
	}
	return b.String()
}
