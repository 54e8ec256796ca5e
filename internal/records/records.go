// Package records is the JSON Lines form of exports and backups.
package records

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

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
		err = json.Compact(&line, b) // protojson varies its spaces on purpose.
	}
	if err == nil {
		_, err = w.Write(append(line.Bytes(), '\n'))
	}
	return err
}

// Read returns a function that gives the next record, or io.EOF. It accepts a byte order
// mark, UTF-16 and CRLF, since a Windows shell may save a file with those.
func Read(r io.Reader) func() (*pb.Record, error) {
	// A bufio.Scanner would search a long line again after every read.
	text := &io.LimitedReader{R: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}
	lines := bufio.NewReader(text)
	n := 0
	return func() (*pb.Record, error) {
		for {
			n++
			text.N = maxLine
			line, err := lines.ReadBytes('\n')
			switch {
			case text.N == 0:
				return nil, fmt.Errorf("line %d is over the limit of %d bytes", n, maxLine)
			case err != nil && !errors.Is(err, io.EOF):
				return nil, err
			case len(bytes.TrimSpace(line)) > 0:
				return parse(n, line)
			case err != nil:
				return nil, io.EOF
			}
		}
	}
}

func parse(n int, line []byte) (*pb.Record, error) {
	if !utf8.Valid(line) {
		return nil, fmt.Errorf("line %d is cut short or is not UTF-8 text; "+
			"if the file is compressed, pipe it in through gunzip or the like", n)
	}
	record := &pb.Record{}
	// Discarding a field that a later version has added loses nothing, since the event's chained bytes have it too.
	err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(line, record)
	if err != nil {
		return nil, fmt.Errorf("line %d is cut short, or is no record of an export or a backup (%.200s)", n, err.Error())
	}
	return record, nil
}
