package records

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func readAll(text string) (all []*pb.Record, err error) {
	for next := Read(strings.NewReader(text)); ; {
		r, err := next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, r)
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := []*pb.Record{
		{Kind: &pb.Record_Event{Event: &pb.ChainedEvent{Payload: &pb.ChainedEvent_Json{Json: "{\r\n\"é\": \"𝄞\u2028\"}"}}}},
		{Kind: &pb.Record_Chunk{Chunk: []byte{}}},
		{Kind: &pb.Record_End{End: true}},
	}
	var file bytes.Buffer
	for _, r := range want {
		if err := Write(&file, r); err != nil {
			t.Fatal(err)
		}
	}
	clean := file.String()
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean": clean, "CRLF": crlf, "a byte order mark": "\ufeff" + crlf, "UTF-16": powerShell,
		"blank lines": strings.ReplaceAll("\n"+clean, "\n", " \n\n"), "no last line break": strings.TrimSpace(clean),
		"a field of a later release": strings.Replace(clean, `{"end"`, `{"later":1,"end"`, 1),
	} {
		got, err := readAll(text)
		if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
			t.Errorf("%s: %v %s", name, err, diff)
		}
	}
}

func TestAnUnusableLineIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{\"end\":true}\n\n{\"chunk\":\"AA": "line 3 is cut short",
		"\x1f\x8b\x08\x00":                  "gunzip",
		"{\"chunk\":\"caf\xe9\"}":           "not UTF-8",
		strings.Repeat(" ", maxLine+1):      "line 1 is over the limit",
	} {
		if _, err := readAll(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
