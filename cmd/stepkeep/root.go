package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/internal/address"
)

// A cli is the settings and the output that all commands share.
type cli struct {
	addr    string
	json    bool
	timeout time.Duration
	// addrTyped says that addr came from the flag, so suggested commands need it too.
	addrTyped bool

	stdout *output
	stderr io.Writer
}

func (c *cli) rootCommand() *cobra.Command {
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
	root.SetOut(c.stdout)
	root.SetFlagErrorFunc(explainFlagError)

	flags := root.PersistentFlags()
	flags.StringVar(&c.addr, "addr", address.Default, "the sidecar's `ADDR`: host:port, tls://host:port or unix:///path, or several with commas")
	flags.BoolVar(&c.json, "json", false, "write JSON")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Second, "the longest `DURATION` to wait for an answer, or 0 for no limit")
	flags.String("token-file", "", "the `FILE` with your token, in place of $STEPKEEP_TOKEN")
	flags.String("tls-ca", "", "use TLS, and trust the authorities in this `FILE` in place of the system's")
	flags.String("client-cert", "", "use TLS, and show the certificate in this `FILE`")
	flags.String("client-key", "", "the `FILE` with that certificate's key")
	markSettings(flags, append([]string{"addr", "json", "timeout"}, credentialFlags...)...)

	addGroup(root, "Run", c.serveCommand(), c.healthCommand(), c.versionCommand(), c.startCommand(), c.stepCommand())
	addGroup(root, "Inspect", c.consoleCommand(), c.listCommand(), c.statusCommand(), c.stepsCommand(), c.historyCommand(), c.watchCommand(), c.verifyCommand())
	addGroup(root, "Answer", c.signalCommand(), c.approvalsCommand(), c.approveCommand(), c.denyCommand(), c.budgetCommand())
	addGroup(root, "Steer", c.resolveCommand(), c.resumeCommand(), c.pauseCommand(), c.cancelCommand(), c.deleteCommand())

	addGroup(root, "Keep", c.checkpointCommand(), c.rewindCommand(), c.forkCommand(), c.workspaceCommand(), c.memoryCommand())
	addGroup(root, "Operate", c.tokenCommand(), c.backupCommand(), c.restoreCommand(), c.salvageCommand(), c.caughtUpCommand(), c.migrateCommand(), c.exportCommand(), c.importCommand())

	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	refuseUnknownCommands(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID, cmd.SuggestionsMinimumDistance = title, root.SuggestionsMinimumDistance
		root.AddCommand(cmd)
	}
}

// A usageError is a mistake in the command line that only running it reveals.
type usageError struct{ error }

// The exit statuses of answers that a script must tell from a failure.
const (
	exitAbsent   = 3
	exitRejected = 4
)

// An exitError has an exit status of its own.
type exitError struct {
	status int
	error
}

func (e exitError) Unwrap() error { return e.error }

// run returns the exit status: 2 for a mistake in the command line, and 1 for any
// other error but an exitError.
func run(args []string) int {
	cobra.EnableCommandSorting = false
	c := &cli{stdout: &output{file: os.Stdout}, stderr: os.Stderr}
	root := c.rootCommand()

	// Cobra's errors have no type. They all come before a command starts.
	started := false
	visitCommands(root, func(cmd *cobra.Command) {
		if body := cmd.RunE; body != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return body(cmd, args)
			}
		}
	})

	cmd, err := execute(root, args)
	if err != nil && (!started || errors.As(err, new(usageError))) {
		c.warn("%v", err)
		fmt.Fprintf(c.stderr, "See: %s --help\n", cmd.CommandPath())
		return 2
	}
	if err == nil {
		err = c.stdout.err
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, errSilent) {
		c.warn("%v", err)
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	return 1
}

func execute(root *cobra.Command, args []string) (*cobra.Command, error) {
	cmd, args, err := takeTrailingFlags(root, args)
	if err != nil {
		return cmd, err
	}
	root.SetArgs(args)
	return root.ExecuteC()
}

func visitCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		visitCommands(sub, visit)
	}
}

// warn writes a line to standard error.
func (c *cli) warn(format string, args ...any) {
	display.Line(c.stderr, "stepkeep: "+format, args...)
}

// print writes reply and the members if JSON was asked for, and otherwise the table that fill makes.
func (c *cli) print(reply proto.Message, fill func(*display.Table), members ...display.Member) error {
	if c.json {
		return display.JSON(c.stdout, reply, members...)
	}
	var t display.Table
	fill(&t)
	return t.Write(c.stdout)
}

// An output remembers a failed write, so that no command can succeed with its
// output cut short.
type output struct {
	file *os.File
	err  error
}

func (o *output) Write(p []byte) (int, error) {
	n, err := o.file.Write(p)
	if err != nil {
		o.err = err
	}
	return n, err
}

func (o *output) isTerminal() bool {
	info, err := o.file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
