// Package canonical writes JSON in the one form that is hashed, so that equal
// inputs have equal hashes however they were spelled.
package canonical

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf16"
)

// JSON returns a document as RFC 8785 would have it, except that an integer keeps
// all its digits: two 64-bit IDs must not become the same double.
func JSON(document []byte) ([]byte, error) {
	d := json.NewDecoder(bytes.NewReader(document))
	d.UseNumber()
	var tree any
	if err := d.Decode(&tree); err != nil {
		return nil, err
	}
	return appendCanonical(make([]byte, 0, len(document)), tree)
}

func appendCanonical(b []byte, v any) (_ []byte, err error) {
	switch v := v.(type) {
	case string:
		return appendString(b, v), nil
	case json.Number:
		return appendNumber(b, v)
	case bool:
		return fmt.Append(b, v), nil
	case []any:
		b = append(b, '[')
		for i := 0; i < len(v) && err == nil; i++ {
			b, err = appendCanonical(separate(b, i), v[i])
		}
		return append(b, ']'), err
	case map[string]any:
		keys := slices.SortedFunc(maps.Keys(v), func(x, y string) int {
			return slices.Compare(utf16.Encode([]rune(x)), utf16.Encode([]rune(y)))
		})
		b = append(b, '{')
		for i := 0; i < len(keys) && err == nil; i++ {
			b = appendString(separate(b, i), keys[i])
			b = append(b, ':')
			b, err = appendCanonical(b, v[keys[i]])
		}
		return append(b, '}'), err
	}
	return append(b, "null"...), nil
}

// separate appends the comma that comes before every member but the first.
func separate(b []byte, i int) []byte {
	if i > 0 {
		return append(b, ',')
	}
	return b
}

func appendNumber(b []byte, n json.Number) ([]byte, error) {
	if n != "-0" && !strings.ContainsAny(string(n), ".eE") {
		return append(b, n...), nil
	}
	f, err := n.Float64()
	if err != nil {
		return nil, err
	}
	if f == 0 { // This includes -0.
		return append(b, '0'), nil
	}
	number, err := json.Marshal(f) // It writes a double as ECMAScript does.
	return append(b, number...), err
}

func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for _, c := range []byte(s) {
		if i := strings.IndexByte("\"\\\b\f\n\r\t", c); i >= 0 {
			b = append(b, '\\', `"\bfnrt`[i])
		} else if c < ' ' {
			b = fmt.Appendf(b, `\u%04x`, c)
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}
