package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// argNames returns the arguments of a command's Use line, up to any --.
func argNames(cmd *cobra.Command) []string {
	own, _, _ := strings.Cut(cmd.Use, " -- ")
	return strings.Fields(own)[1:]
}

func optionalArg(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// isOwn says whether cmd does something, and is not one that cobra adds.
func isOwn(cmd *cobra.Command) bool {
	return !cmd.HasSubCommands() && (cmd.GroupID != "" || cmd.Parent().GroupID != "")
}

// argsOfUse checks a command's arguments against its Use line, in which those
// that may be left out are in brackets.
func argsOfUse(cmd *cobra.Command, args []string) error {
	names := argNames(cmd)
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

// argsAndCommand is argsOfUse for two arguments, then -- and a command.
func argsAndCommand(cmd *cobra.Command, args []string) error {
	if dash := cmd.ArgsLenAtDash(); dash != 0 && dash != 2 || len(commandIn(args)) == 0 {
		return fmt.Errorf("give %s, then -- and the command; usage: %s", strings.Join(argNames(cmd), " and "), strings.TrimSuffix(cmd.UseLine(), " [flags]"))
	}
	return argsOfUse(cmd, args[:2])
}

// commandIn returns what follows the two arguments. If those came after a -- of
// their own, the second one is still there.
func commandIn(args []string) []string {
	words := args[min(2, len(args)):]
	if len(words) > 0 && words[0] == "--" {
		return words[1:]
	}
	return words
}

// takeTrailingFlags lets flags follow the arguments of "COMMAND -- ARGUMENT...",
// the form in which the sidecar suggests a command for an ID that starts with a
// dash. It parses the flags and returns the words before them. Words that could
// be arguments are never taken for flags.
func takeTrailingFlags(root *cobra.Command, words []string) (*cobra.Command, []string, error) {
	dash := slices.Index(words, "--")
	if dash < 0 {
		return root, words, nil
	}
	cmd, before, err := root.Find(words[:dash])
	end := dash + 1 + len(argNames(cmd))
	if err != nil || !isOwn(cmd) || len(words) <= end {
		return root, words, nil
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.Flags().ParseAll(before, func(*pflag.Flag, string) error { return nil }); err != nil || cmd.Flags().NArg() > 0 {
		return root, words, nil
	}
	// The flags of a command that this one runs are its own.
	cmd.Flags().SetInterspersed(!strings.Contains(cmd.Use, " -- "))
	if err := cmd.ParseFlags(words[end:]); err != nil {
		return cmd, nil, explainFlagError(cmd, err)
	}
	return cmd, append(words[:end:end], cmd.Flags().Args()...), nil
}

func explainFlagError(_ *cobra.Command, err error) error {
	if unknown := new(pflag.NotExistError); errors.As(err, &unknown) && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag -%s; flags start with two dashes, and an argument that starts with one goes after --", unknown.GetSpecifiedShortnames())
	}
	return err
}

// refuseUnknownCommands makes a mistyped command a usage error at every level,
// where cobra would print some help and succeed.
func refuseUnknownCommands(root *cobra.Command) {
	visitCommands(root, func(cmd *cobra.Command) {
		switch {
		case cmd.HasSubCommands() && !cmd.Runnable():
			cmd.Args = noSuchCommand
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		case cmd.Name() == "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, err := root.Find(args)
				if err != nil {
					return err
				}
				return noSuchCommand(topic, rest)
			}
		}
	})
}

func noSuchCommand(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := parent.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}
