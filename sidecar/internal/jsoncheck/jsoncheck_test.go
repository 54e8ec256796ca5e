package jsoncheck

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

var documents = []string{
	"", " ", "null", "nul", "nulll", "true false", "True", "\ufeff1", "1\x00", " \t\r\n1 \t\r\n", "\v1",
	"0", "-0", "-", "01", "1.", ".5", "1.5e", "1.5e+", "1.5E-07", "+1", "1e5.0", "0x1", "NaN", "12345678901234567890123",
	`""`, `"`, `"a`, `"\"`, `"\\"`, `"\/\b\f\n\r\t"`, `"\x"`, `"\u12aF"`, `"\u12g4"`, `"\u12"`, `"\ud800"`, "\"\\u00\x10\x10\"", "\"\n\"", "\"\x7f\"",
	`"é世😀"`, "\"\ufffd\"", "\"\xff\"", "\"\xc3\"", "\"\xc0\x80\"", "\"\xed\xa0\x80\"", "\"\xf4\x90\x80\x80\"", "\"\xe4\xb8", "é",
	"[]", "[", "]", "[,]", "[1,]", "[1 2]", "[1,[2,{}]]", "[}", "[]]", "1,", "[1.0,-2e3]",
	"{}", `{"a":1}`, `{"a"}`, `{"a":}`, `{"a":1,}`, `{a:1}`, `{1:1}`, `{"a":1]`, `{"a" : "b" , "a":{"":[]}}`, `{"a":"b":1}`, `["a":1]`,
}

func agreeOnJSON(t *testing.T, document string, split int) {
	var c Checker
	err := Feed(&c, document[:split])
	if err == nil {
		err = cmp.Or(Feed(&c, []byte(document[split:])), c.End())
	}
	if want := json.Valid([]byte(document)) && utf8.ValidString(document); (err == nil) != want {
		t.Errorf("%.60q split at %d: got %v, but its validity is %v", document, split, err, want)
	}
}

func TestJSONIsCheckedTheSameAtEverySplit(t *testing.T) {
	for _, document := range documents {
		for split := range len(document) + 1 {
			agreeOnJSON(t, document, split)
		}
	}
	for _, depth := range []int{maxDepth, maxDepth + 1} {
		agreeOnJSON(t, strings.Repeat("[", depth)+strings.Repeat("]", depth), depth/2)
	}
}

func TestEveryByteIsCheckedAtEveryPlaceOfALongString(t *testing.T) {
	const length = 20
	for b := range 256 {
		for place := range length {
			text := []byte(strings.Repeat("a", length))
			text[place] = byte(b)
			agreeOnJSON(t, `"`+string(text)+`"`, 0)
		}
	}
}

func FuzzJSONChecker(f *testing.F) {
	for _, document := range documents {
		f.Add(document, uint(len(document)/2))
	}
	f.Fuzz(func(t *testing.T, document string, split uint) {
		agreeOnJSON(t, document, int(split%uint(len(document)+1)))
	})
}
