package canonical

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// A Field is a member of a document, at any depth.
type Field struct {
	// Path is as in JavaScript, such as messages[2].role.
	Path string
	JSON json.RawMessage
}

// The bounds of [Fields].
const (
	maxDepth   = 3
	maxMembers = 48
)

// Fields returns up to n of a canonical document's members, breadth first. It looks three
// levels deep, at the first 48 members of each object or array.
func Fields(document []byte, n int) (fields []Field) {
	level := []Field{{JSON: document}}
	for range maxDepth {
		start := len(fields)
		for _, container := range level {
			fields = append(fields, members(container, min(maxMembers, n-len(fields)))...)
		}
		level = fields[start:]
	}
	return fields
}

func members(container Field, n int) (found []Field) {
	opening := container.JSON[0]
	if opening != '{' && opening != '[' {
		return nil
	}
	// The document is one that JSON wrote, so no read of it can fail.
	d := json.NewDecoder(bytes.NewReader(container.JSON))
	_, _ = d.Token()
	for len(found) < n && d.More() {
		member := Field{Path: container.Path + "[" + strconv.Itoa(len(found)) + "]"}
		if opening == '{' {
			token, _ := d.Token()
			member.Path, _ = token.(string)
			if container.Path != "" {
				member.Path = container.Path + "." + member.Path
			}
		}
		_ = d.Decode(&member.JSON)
		found = append(found, member)
	}
	return found
}
