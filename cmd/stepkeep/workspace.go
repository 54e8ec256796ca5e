package main

import (
	"github.com/spf13/cobra"
)

func (c *cli) workspaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "workspace",
		SuggestFor: []string{"files", "diff", "undo"},
		Short:      "Compare and restore the files that a checkpoint has saved",
		Example: `  stepkeep workspace diff job-1
  stepkeep workspace restore job-1`,
	}
	cmd.AddCommand(c.workspaceDiffCommand(), c.workspaceRestoreCommand(), c.workspaceUndoCommand(), c.workspaceSDKCommand())
	return cmd
}
