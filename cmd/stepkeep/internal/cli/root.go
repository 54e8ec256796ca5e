package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/internal/address"
)

// A Command builds one subcommand of stepkeep.
type Command func(*Env) *cobra.Command

// A Group is the commands that the help lists under one title, in that order.
type Group struct {
	Title    string
	Commands []Command
}

// Root builds the whole tree of commands.
func (c *Env) Root(groups []Group) *cobra.Command {
	root := &cobra.Command{
		Use:   "stepkeep",
		Short: "Stepkeep records an agent's steps, so that it resumes after a crash without repeating them",
		Example: `  stepkeep serve
  stepkeep list --state parked
  stepkeep status order-7`,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
		PersistentPreRunE:          func(cmd *cobra.Command, _ []string) error { return c.configure(cmd) },
	}
	root.SetOut(c.Stdout)
	root.SetFlagErrorFunc(cmdline.ExplainFlagError)

	flags := root.PersistentFlags()
	flags.StringVar(&c.Addr, "addr", address.Default,
		"the sidecar's `ADDR`: host:port, tls://host:port or unix:///path, or several with commas")
	flags.BoolVar(&c.JSON, "json", false, "write JSON")
	flags.DurationVar(&c.Timeout, "timeout", 30*time.Second, "the longest `DURATION` to wait for an answer, or 0 for no limit")
	flags.String("token-file", "", "the `FILE` with your token, in place of $STEPKEEP_TOKEN")
	flags.String("tls-ca", "", "use TLS, and trust the authorities in this `FILE` in place of the system's")
	flags.String("client-cert", "", "use TLS, and show the certificate in this `FILE`")
	flags.String("client-key", "", "the `FILE` with that certificate's key")
	cmdline.MarkSettings(flags, "addr", "json", "timeout")
	cmdline.MarkSettings(flags, credentialFlags...)

	for _, group := range groups {
		c.addGroup(root, group)
	}
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	cmdline.RefuseUnknownCommands(root)
	return root
}

func (c *Env) addGroup(root *cobra.Command, group Group) {
	root.AddGroup(&cobra.Group{ID: group.Title, Title: group.Title + ":"})
	for _, build := range group.Commands {
		cmd := build(c)
		cmd.GroupID = group.Title
		cmd.SuggestionsMinimumDistance = root.SuggestionsMinimumDistance
		root.AddCommand(cmd)
	}
}

// Run runs the command that args name, and returns the exit status. That is 2 for a mistake in
// the command line, the status of a [cmdline.ExitError], and 1 for any other error.
func Run(groups []Group, args []string) int {
	cobra.EnableCommandSorting = false
	c := &Env{Stdout: &Output{File: os.Stdout}, Stderr: os.Stderr}
	root := c.Root(groups)

	// Cobra's errors have no type of their own. They can be told apart only because they come before RunE starts.
	started := false
	cmdline.VisitCommands(root, func(cmd *cobra.Command) {
		if body := cmd.RunE; body != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return body(cmd, args)
			}
		}
	})

	cmd, err := cmdline.Execute(root, args)
	if err != nil && (!started || cmdline.IsUsage(err)) {
		c.Warn("%v", err)
		fmt.Fprintf(c.Stderr, "See: %s --help\n", cmd.CommandPath())
		return 2
	}
	if err == nil {
		err = c.Stdout.Err
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, cmdline.ErrSilent) {
		c.Warn("%v", err)
	}
	if exit, ok := errors.AsType[cmdline.ExitError](err); ok {
		return exit.Status
	}
	return 1
}
