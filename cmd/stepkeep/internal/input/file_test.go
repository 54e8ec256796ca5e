package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/stepkeep/stepkeep/internal/limit"
)

func saveAndRead(t *testing.T, text string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "result.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := ReadJSON(path)
	return string(got), err
}

func TestJSONFileGivesOneValueHoweverItWasSaved(t *testing.T) {
	const typed = "{\n\t\"name\": \"Zoë <支払い> 🙂\",\n\t\"id\": 12345678901234567890.10\n}\n"
	const want = `{"name":"Zoë <支払い> 🙂","id":12345678901234567890.10}`
	for name, saveAs := range map[string]encoding.Encoding{
		"UTF-8":          unicode.UTF8,
		"UTF-8 with BOM": unicode.UTF8BOM,
		"UTF-16LE":       unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":       unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			saved, err := saveAs.NewEncoder().String(strings.ReplaceAll(typed, "\n", lineEnd))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := saveAndRead(t, saved); err != nil || got != want {
				t.Errorf("%s with %q: got %s, %v", name, lineEnd, got, err)
			}
		}
	}
}

func TestBadJSONIsRefusedWithItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"{\r\n  \"é\": 1,\r\n}":  "line 3, column 1: invalid character '}'",
		"{\"支払い\": nope}":        "line 1, column 10: invalid character 'o'",
		"[1,\n]":                 "line 2, column 1: invalid character ']' looking for beginning of value; remove the comma",
		"```json\n1\n```":        "line 1, column 1: invalid character '`' looking for beginning of value; remove the Markdown fence",
		"// a\n1":                "line 1, column 1: invalid character '/' looking for beginning of value; JSON has no comments",
		"[NaN]":                  "line 1, column 2: invalid character 'N' looking for beginning of value; JSON has no NaN",
		"{\"a\": [1":             "line 1, column 8: unexpected end",
		"{}\n{}":                 "line 2, column 1: invalid character '{' after top-level value",
		"{\n\"a\": \"Zo\xeb\"}":  "line 2, column 9: byte 0xEB is not UTF-8 text",
		"\xef\xbb\xbf\"Zo\xeb\"": "line 1, column 4: byte 0xEB is not UTF-8 text",
		"{\x00}\x00":             "line 1, column 2: byte 0x00 is not UTF-8 text",
		"{\u201cid\u201d: 1}":    "line 1, column 2: invalid character '\u201c'",
		"\xef\xbb\xbf \r\n":      "it is empty",
	} {
		if _, err := saveAndRead(t, text); err == nil || !strings.Contains(err.Error(), "result.json is not JSON: "+want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestFileOverTheLimitIsRefused(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "huge"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Truncate(limit.Value + 1); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadRaw(f.Name()); err == nil || !strings.Contains(err.Error(), "over the limit of 256 MiB") {
		t.Errorf("got %v", err)
	}
}
