package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
)

func newRoot() *cobra.Command {
	return (&cli.Env{Stdout: &cli.Output{}, Stderr: io.Discard}).Root(commands)
}

func readManual(t *testing.T) string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/reference/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(manual)
}

func TestManualHasEveryCommandFlagAndVariableAndNoOther(t *testing.T) {
	var want []string
	addFlags := func(owner string, flags *pflag.FlagSet) {
		flags.VisitAll(func(flag *pflag.Flag) {
			value, _ := pflag.UnquoteUsage(flag)
			want = append(want, strings.TrimSpace(fmt.Sprintf("%s --%s %s", owner, flag.Name, value)))
			if variable := cmdline.Variable(flag); variable != "" {
				want = append(want, "--"+flag.Name+" "+variable)
			}
		})
	}
	root := newRoot()
	addFlags("", root.PersistentFlags())
	cmdline.VisitCommands(root, func(cmd *cobra.Command) {
		if cmdline.IsOwn(cmd) {
			use := strings.TrimPrefix(cmd.Parent().CommandPath()+" "+cmd.Use, "stepkeep ")
			want = append(want, use)
			addFlags(use, cmd.LocalNonPersistentFlags())
		}
	})

	// A heading in backquotes is a command, and the tables under it have its flags.
	var got []string
	var owner string
	heading := regexp.MustCompile("^#+ (?:`stepkeep (.+)`)?")
	row := regexp.MustCompile("^\\| `((--[a-z-]+)[^`]*)` \\|(?: `(STEPKEEP_\\w+)`)?")
	for line := range strings.Lines(readManual(t)) {
		if m := heading.FindStringSubmatch(line); m != nil {
			owner = m[1]
			if owner != "" {
				got = append(got, owner)
			}
		} else if m := row.FindStringSubmatch(line); m != nil {
			got = append(got, strings.TrimSpace(owner+" "+m[1]))
			if m[3] != "" {
				got = append(got, m[2]+" "+m[3])
			}
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("docs/reference/cli.md is out of step (-binary +manual):\n%s", diff)
	}
}

func TestExamplesAreValidCommandLines(t *testing.T) {
	security, err := os.ReadFile("../../docs/operate/security.md")
	if err != nil {
		t.Fatal(err)
	}
	text := readManual(t) + string(security)
	cmdline.VisitCommands(newRoot(), func(cmd *cobra.Command) {
		if cmdline.IsOwn(cmd) && cmd.Example == "" {
			t.Errorf("%s has no example", cmd.Name())
		}
		text += cmd.Example + "\n"
	})
	examples := regexp.MustCompile(`(?m)(?:^ *|\| |<\()stepkeep ([^>|)\n]+)`).FindAllStringSubmatch(text, -1)
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		var args []string
		for _, word := range regexp.MustCompile(`'[^']*'|\S+`).FindAllString(example[1], -1) {
			args = append(args, strings.Trim(word, "'"))
		}
		root := newRoot()
		cmdline.VisitCommands(root, func(cmd *cobra.Command) {
			cmd.RunE = func(*cobra.Command, []string) error { return nil }
		})
		if _, err := cmdline.Execute(root, args); err != nil {
			t.Errorf("stepkeep %s: %v", example[1], err)
		}
	}
}
