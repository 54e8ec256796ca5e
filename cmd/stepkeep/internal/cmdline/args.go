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

// OptionalArg returns args[i], or "" if that argument was left out.
func OptionalArg(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// ArgsOfUse checks a command's arguments against the names in its Use line. A name in brackets
// may be left out.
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

// ArgsAndCommand is [ArgsOfUse] for a Use line with two arguments, then -- and a command.
func ArgsAndCommand(cmd *cobra.Command, args []string) error {
	dash := cmd.ArgsLenAtDash()
	dashIsInPlace := dash == 0 || dash == 2
	if !dashIsInPlace || len(CommandIn(args)) == 0 {
		names := strings.Join(ArgNames(cmd), " and ")
		usage := strings.TrimSuffix(cmd.UseLine(), " [flags]")
		return fmt.Errorf("give %s, then -- and the command; usage: %s", names, usage)
	}
	return ArgsOfUse(cmd, args[:2])
}

// CommandIn returns the user's command, which follows the first two arguments. Cobra removes
// only the first --, so if the arguments came after a -- of their own, CommandIn skips the second.
func CommandIn(args []string) []string {
	words := args[min(2, len(args)):]
	if len(words) > 0 && words[0] == "--" {
		return words[1:]
	}
	return words
}
