package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func readOperations(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/operate/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestOperationsPageHasACommandForEveryParkReason(t *testing.T) {
	page := readOperations(t)
	for number, name := range stepkeepv1.ParkReason_name {
		row := regexp.MustCompile("(?m)^\\| `" + strings.TrimPrefix(name, "PARK_REASON_") + "` \\|.*`stepkeep ")
		if number != 0 && !row.MatchString(page) {
			t.Errorf("docs/operate/troubleshooting.md has no row with a command for %s", name)
		}
	}
}

func TestOperationsPageHasOnlyValidCommandLines(t *testing.T) {
	commands := regexp.MustCompile("(?m)(?:^|`)stepkeep ([^`>\n]+)").FindAllStringSubmatch(readOperations(t), -1)
	if len(commands) == 0 {
		t.Fatal("found no commands")
	}
	for _, command := range commands {
		root := newRoot()
		cmdline.VisitCommands(root, func(cmd *cobra.Command) {
			if !cmd.HasSubCommands() {
				cmd.RunE = func(*cobra.Command, []string) error { return nil }
			}
		})
		if _, err := cmdline.Execute(root, strings.Fields(strings.ReplaceAll(command[1], "JSON", "{}"))); err != nil {
			t.Errorf("stepkeep %s: %v", command[1], err)
		}
	}
}
