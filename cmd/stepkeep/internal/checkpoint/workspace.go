package checkpoint

import (
	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
)

// Workspace returns the command "stepkeep workspace".
func Workspace(c *cli.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "workspace",
		SuggestFor: []string{"files", "diff", "undo"},
		Short:      "Compare and restore the files that a checkpoint has saved",
		Example: `  stepkeep workspace diff job-1
  stepkeep workspace restore job-1`,
	}
	cmd.AddCommand(workspaceDiffCommand(c), workspaceRestoreCommand(c), workspaceUndoCommand(c), workspaceSDKCommand(c))
	return cmd
}
