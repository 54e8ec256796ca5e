package limit

import (
	"fmt"
	"testing"
)

func TestAnIDIsMeasuredInBytesAndShownEscaped(t *testing.T) {
	for id, want := range map[string]string{
		"世界":      "<nil>",
		"a b/#%":  "<nil>",
		"世界!":     "the ID is 7 bytes, over the limit of 6",
		"":        "the ID is empty",
		"a\xc3":   `the ID "a\xc3" is not valid UTF-8`,
		"\x1b[2J": `the ID "\x1b[2J" has a control character`,
		"a\u0085": `the ID "a\u0085" has a control character`,
	} {
		if got := fmt.Sprint(ID("the ID", id, 6)); got != want {
			t.Errorf("%q: got %s, want %s", id, got, want)
		}
	}
}
