// Package records is the JSON Lines form of exports and backups.
package records

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// maxLine is above the longest line that an export has.
const maxLine = 32 << 20

// Write writes one line. The same record always gives the same bytes.
func Write(w io.Writer, r *pb.Record) error {
	b, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(r)
	var line bytes.Buffer
	if err == nil {
		err = json.Compact(&line, b) // protojson varies its spaces on purpose
	}
	if err == nil {
		_, err = w.Write(append(line.Bytes(), '\n'))
	}
	return err
}

// Read returns a function that gives the next record, or io.EOF. The text may be as
// a Windows shell saves it.
func Read(r io.Reader) func() (*pb.Record, error) {
	lines, n := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop))), 0
	lines.Buffer(nil, maxLine)
	return func() (*pb.Record, error) {
		for lines.Scan() {
			if n++; len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			record := &pb.Record{}
			// What a later version adds to an event is still in its chained bytes.
			if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(lines.Bytes(), record); err != nil {
				return nil, fmt.Errorf("line %d is cut short, or is no record of an export or a backup", n)
			}
			return record, nil
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return nil, fmt.Errorf("line %d is over the limit of %d bytes", n+1, maxLine)
		} else if lines.Err() != nil {
			return nil, lines.Err()
		}
		return nil, io.EOF
	}
}
