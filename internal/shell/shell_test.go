package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsACommandBackWordForWord(t *testing.T) {
	words := []string{"order-7", "", "two words", "it's", `"\`, "$HOME", "`echo x`", "$(echo x)", "a;b|c&d", "*", "~", "#2", "{a,b}", "世界", "a\nb", "a\n"}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `stepkeep() { printf '%s\0' "$@"; }; `+Command(words...)).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}

func TestPlainWordsAreNotQuoted(t *testing.T) {
	if got, want := Command("resume", "order-7", "--step", "pay/card"), "stepkeep resume order-7 --step pay/card"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
