package cmdline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Execute parses args and runs the command that they name. It returns that command, even with an error.
func Execute(root *cobra.Command, args []string) (*cobra.Command, error) {
	cmd, args, err := takeTrailingFlags(root, args)
	if err != nil {
		return cmd, err
	}
	root.SetArgs(args)
	return root.ExecuteC()
}

// VisitCommands calls visit for cmd and for every command below it.
func VisitCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		VisitCommands(sub, visit)
	}
}

// IsOwn says whether cmd is one of Stepkeep's runnable commands. It is false for a command that
// only has subcommands, and for those that cobra adds, such as help.
func IsOwn(cmd *cobra.Command) bool {
	return !cmd.HasSubCommands() && (cmd.GroupID != "" || cmd.Parent().GroupID != "")
}

// takeTrailingFlags lets flags follow the arguments in "COMMAND -- ARGUMENT...". The sidecar
// suggests that form for an ID that starts with a dash, and a user may add flags to its end.
// It parses those flags and returns the other words. A word in the place of an argument is
// never taken for a flag.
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
	// The form applies only if nothing but flags comes before the --.
	cmd.InitDefaultHelpFlag()
	ignoreValue := func(*pflag.Flag, string) error { return nil }
	err = cmd.Flags().ParseAll(before, ignoreValue)
	if err != nil || cmd.Flags().NArg() > 0 {
		return root, words, nil
	}
	// If cmd runs a user's command, the flags after the first word of that command belong to it.
	runsCommand := strings.Contains(cmd.Use, " -- ")
	cmd.Flags().SetInterspersed(!runsCommand)
	if err := cmd.ParseFlags(words[end:]); err != nil {
		return cmd, nil, ExplainFlagError(cmd, err)
	}
	return cmd, slices.Concat(words[:end], cmd.Flags().Args()), nil
}

// ExplainFlagError rewords the error for an unknown flag with one dash, which is often an ID.
func ExplainFlagError(_ *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() == "" {
		return err
	}
	return fmt.Errorf("unknown flag -%s; flags start with two dashes, and an argument that starts with one goes after --",
		unknown.GetSpecifiedShortnames())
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
