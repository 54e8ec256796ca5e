package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/internal/shell"
)

// A Member is a field of the JSON output that the reply does not have. Its Value is a message,
// or anything that encoding/json takes.
type Member struct {
	Name  string
	Value any
}

// JSON writes one indented object: the fields of m, unless it is nil, then the members.
func JSON(w io.Writer, m proto.Message, members ...Member) error {
	depth := indentDepth
	for _, member := range members {
		if raw, _ := member.Value.(json.RawMessage); len(raw) > indentLimit {
			depth = 1
		}
	}
	return writeJSON(w, m, members, depth)
}

// JSONLine writes m on one line.
func JSONLine(w io.Writer, m proto.Message) error {
	return writeJSON(w, m, nil, 0)
}

// marshal includes empty lists and zeros, so that a script needs no defaults. It compacts the
// text, because protojson varies its whitespace on purpose.
func marshal(v any) ([]byte, error) {
	if m, ok := v.(proto.Message); ok {
		text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
		return []byte(compact(string(text))), err
	}
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSpace(b.Bytes()), err
}

func object(m proto.Message, members []Member) ([]byte, error) {
	var parts [][]byte
	if m != nil {
		text, err := marshal(m)
		if err != nil {
			return nil, err
		}
		if fields := text[1 : len(text)-1]; len(fields) > 0 {
			parts = append(parts, fields)
		}
	}
	for _, member := range members {
		text, err := marshal(member.Value)
		if err != nil {
			return nil, err
		}
		parts = append(parts, fmt.Appendf(nil, "%q:%s", member.Name, text))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(parts, []byte(","))), nil
}

// writeJSON indents the object down to a depth.
func writeJSON(w io.Writer, m proto.Message, members []Member, depth int) error {
	text, err := object(m, members)
	if err != nil {
		return err
	}
	var escaped bytes.Buffer
	// JSON allows C1 and bidirectional controls in a string, but a terminal would act on them.
	for _, r := range indent(string(text), depth) + "\n" {
		if r == '\n' || shell.Visible(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err = escaped.WriteTo(w)
	return err
}
