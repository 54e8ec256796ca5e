package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// JSON writes m as one indented document.
func JSON(w io.Writer, m proto.Message) error {
	return writeJSON(w, m, func(dst *bytes.Buffer, src []byte) error { return json.Indent(dst, src, "", "  ") })
}

// JSONLine writes m on one line.
func JSONLine(w io.Writer, m proto.Message) error {
	return writeJSON(w, m, json.Compact)
}

// writeJSON lays the text out afresh because protojson varies its whitespace on
// purpose. Empty lists and zeros are written, so a script needs no defaults.
func writeJSON(w io.Writer, m proto.Message, layOut func(*bytes.Buffer, []byte) error) error {
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err != nil {
		return err
	}
	var laidOut, escaped bytes.Buffer
	if err := layOut(&laidOut, text); err != nil {
		return err
	}
	// JSON lets a string hold C1 and bidirectional controls as they are.
	for _, r := range laidOut.String() + "\n" {
		if r == '\n' || visible(r) {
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
