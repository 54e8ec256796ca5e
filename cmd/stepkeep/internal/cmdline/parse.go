package cmdline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func Execute(root *cobra.Command, args []string) (*cobra.Command, error) {
	cmd, args, err := takeTrailingFlags(root, args)
	if err != nil {
		return cmd, err
	}
	root.SetArgs(args)
	return root.ExecuteC()
}

func VisitCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		VisitCommands(sub, visit)
	}
}

// IsOwn says whether cmd does something, and is not one that cobra adds.
func IsOwn(cmd *cobra.Command) bool {
	return !cmd.HasSubCommands() && (cmd.GroupID != "" || cmd.Parent().GroupID != "")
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
	end := dash + 1 + len(ArgNames(cmd))
	if err != nil || !IsOwn(cmd) || len(words) <= end {
		return root, words, nil
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.Flags().ParseAll(before, func(*pflag.Flag, string) error { return nil }); err != nil || cmd.Flags().NArg() > 0 {
		return root, words, nil
	}
	// The flags of a command that this one runs are its own.
	cmd.Flags().SetInterspersed(!strings.Contains(cmd.Use, " -- "))
	if err := cmd.ParseFlags(words[end:]); err != nil {
		return cmd, nil, ExplainFlagError(cmd, err)
	}
	return cmd, append(words[:end:end], cmd.Flags().Args()...), nil
}

func ExplainFlagError(_ *cobra.Command, err error) error {
	if unknown := new(pflag.NotExistError); errors.As(err, &unknown) && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag -%s; flags start with two dashes, and an argument that starts with one goes after --", unknown.GetSpecifiedShortnames())
	}
	return err
}

// RefuseUnknownCommands makes a mistyped command a usage error at every level,
// where cobra would print some help and succeed.
func RefuseUnknownCommands(root *cobra.Command) {
	VisitCommands(root, func(cmd *cobra.Command) {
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
