package cmdline

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// ArgNames returns the arguments of a command's Use line, up to any --.
func ArgNames(cmd *cobra.Command) []string {
	own, _, _ := strings.Cut(cmd.Use, " -- ")
	return strings.Fields(own)[1:]
}

func OptionalArg(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// ArgsOfUse checks a command's arguments against its Use line, in which those
// that may be left out are in brackets.
func ArgsOfUse(cmd *cobra.Command, args []string) error {
	names := ArgNames(cmd)
	if len(args) > len(names) {
		return fmt.Errorf("unexpected argument %q; usage: %s", args[len(names)], cmd.UseLine())
	}
	for i, name := range names {
		bare := strings.Trim(name, "[]")
		switch {
		case i >= len(args) && bare == name:
			return fmt.Errorf("%s is missing; usage: %s", name, cmd.UseLine())
		case i >= len(args):
			return nil
		case args[i] == "":
			// An unset shell variable must not turn "this one" into "all".
			return fmt.Errorf("%s is empty", bare)
		case !utf8.ValidString(args[i]):
			return fmt.Errorf("%s is not valid UTF-8: %q", bare, args[i])
		}
	}
	return nil
}

// ArgsAndCommand is argsOfUse for two arguments, then -- and a command.
func ArgsAndCommand(cmd *cobra.Command, args []string) error {
	if dash := cmd.ArgsLenAtDash(); dash != 0 && dash != 2 || len(CommandIn(args)) == 0 {
		return fmt.Errorf("give %s, then -- and the command; usage: %s", strings.Join(ArgNames(cmd), " and "), strings.TrimSuffix(cmd.UseLine(), " [flags]"))
	}
	return ArgsOfUse(cmd, args[:2])
}

// CommandIn returns what follows the two arguments. If those came after a -- of
// their own, the second one is still there.
func CommandIn(args []string) []string {
	words := args[min(2, len(args)):]
	if len(words) > 0 && words[0] == "--" {
		return words[1:]
	}
	return words
}
