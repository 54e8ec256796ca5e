package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
)

func TestSuggestedCommandMeansTheSameWhenPasted(t *testing.T) {
	c := &cli.Env{Addr: "unix:///my sockets/s", AddrTyped: true}
	for _, id := range []string{"order-7", "llm#2", "it's", "a b", "$(echo x)`echo y`;*", "-7", "--retry", "注文", "a\u202e'\\1b"} {
		shown := display.Escape(c.Suggest("steps --result", id, id))
		out, err := exec.Command("sh", "-c", `stepkeep() { printf '%s\n' "$@"; }; `+shown).Output()
		if err != nil {
			t.Fatalf("%s: %v", shown, err)
		}
		cmd, args, err := newRoot().Find(strings.Split(strings.TrimSuffix(string(out), "\n"), "\n"))
		if err == nil {
			err = cmd.ParseFlags(args)
		}
		flags := cmd.Flags()
		sameFlags := flags.Changed("result") && cmd.Flag("addr").Value.String() == c.Addr
		if err != nil || !slices.Equal(flags.Args(), []string{id, id}) || !sameFlags {
			t.Errorf("%s was read as %q: %v", shown, out, err)
		}
	}
}
