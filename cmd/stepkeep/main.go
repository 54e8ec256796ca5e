// Command stepkeep runs the Stepkeep sidecar, and inspects and steers its
// workflows. The commands of package server open a store. All others are plain gRPC clients.
package main

import (
	"os"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/answer"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/checkpoint"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/console"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/inspect"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/memory"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/operate"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/server"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/shellstep"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/steer"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/supervisor"
)

// commands is every subcommand, as the help lists them. A new one is a file in the package
// of its group, a line here, and a section in docs/reference/cli.md.
var commands = []cli.Group{
	{Title: "Run", Commands: []cli.Command{
		server.Serve,
		operate.Health,
		server.Version,
		steer.Start,
		shellstep.Step,
	}},
	{Title: "Inspect", Commands: []cli.Command{
		console.Command,
		inspect.List,
		inspect.Status,
		inspect.Steps,
		inspect.History,
		inspect.Watch,
		inspect.Verify,
	}},
	{Title: "Answer", Commands: []cli.Command{
		answer.Signal,
		answer.Approvals,
		answer.Approve,
		answer.Deny,
		answer.Budget,
	}},
	{Title: "Steer", Commands: []cli.Command{
		steer.Resolve,
		steer.Resume,
		steer.Pause,
		steer.Cancel,
		steer.Delete,
	}},
	{Title: "Keep", Commands: []cli.Command{
		checkpoint.Command,
		checkpoint.Rewind,
		checkpoint.Fork,
		checkpoint.Workspace,
		memory.Command,
	}},
	{Title: "Operate", Commands: []cli.Command{
		operate.Token,
		operate.Backup,
		server.Restore,
		server.Salvage,
		operate.CaughtUp,
		server.Migrate,
		operate.Export,
		operate.Import,
	}},
}

func main() {
	supervisor.Main()
	os.Exit(cli.Run(commands, os.Args[1:]))
}
