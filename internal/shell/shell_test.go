package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsACommandBackWordForWord(t *testing.T) {
	words := []string{"order-7", "", "two words", "it's", `"\`, "$HOME", "`echo x`", "$(echo x)", "a;b|c&d", "*", "~", "#2", "{a,b}", "世界", "a\nb", "a\n", "a\u202e'b", "\x1b[2J", "\xff"}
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

func TestArgumentsThatStartWithADashGoAfterTwo(t *testing.T) {
	for want, words := range map[string][]string{
		"stepkeep resolve -- -9 charge":                      {"resolve", "-9", "charge"},
		"stepkeep resolve -- order-7 --retry":                {"resolve", "order-7", "--retry"},
		"stepkeep resume -- -9 --step -a":                    {"resume", "-9", "--step", "-a"},
		"stepkeep resume order-7 --step -a":                  {"resume", "order-7", "--step", "-a"},
		"stepkeep steps --all -- -9":                         {"steps --all", "-9"},
		"stepkeep steps order-7 --all":                       {"steps --all", "order-7"},
		"stepkeep memory get -- users -k":                    {"memory", "get", "users", "-k"},
		"stepkeep checkpoint verify -- -9 3 --evidence -k=v": {"checkpoint", "verify", "-9", "3", "--evidence", "-k=v"},
		"stepkeep verify":                                    {"verify"},
	} {
		if got := Command(words...); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAQuotedWordHidesNothingFromATerminal(t *testing.T) {
	if got := Quote("a\u202e\x1b\xff"); strings.ContainsFunc(got, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Errorf("got %q", got)
	}
}
