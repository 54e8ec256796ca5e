package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Command returns the command "stepkeep checkpoint".
func Command(c *cli.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "checkpoint",
		SuggestFor: []string{"checkpoints", "save", "load", "audit", "plan"},
		Short:      "Save, load, list and audit a workflow's checkpoints",
		Long: `Save, load, list and audit a workflow's checkpoints.

CHECKPOINT is a number, a name (the newest of that name), the ID of its step, or
@trusted (the one that "stepkeep status" trusts).`,
		Example: `  stepkeep checkpoint save job-1 --state state.json --step extract-1
  stepkeep checkpoint load job-1 --json`,
	}
	cmd.AddCommand(saveCommand(c), loadCommand(c), listCommand(c), showCommand(c),
		verifyCommand(c), rejectCommand(c), auditCommand(c), planCommand(c))
	return cmd
}

func loadCheckpoint(ctx context.Context, r *remote.Sidecar, id, checkpoint string) (*stepkeepv1.LoadCheckpointResponse, error) {
	return r.Agent.LoadCheckpoint(ctx, &stepkeepv1.LoadCheckpointRequest{WorkflowId: id, Checkpoint: checkpoint})
}

// numberOf returns a checkpoint's number as text. Unlike its name, the number never comes to mean a newer checkpoint.
func numberOf(checkpoint *stepkeepv1.Checkpoint) string { return fmt.Sprint(checkpoint.GetNumber()) }

// evidenceFlag adds --evidence, and returns the map that it fills.
func evidenceFlag(cmd *cobra.Command, usage string) map[string]string {
	evidence := map[string]string{}
	cmdline.PairFlag(cmd, evidence, "evidence", "KEY=VALUE", usage, func(value string) (string, error) {
		// Refuse "KEY=...", pasted from a suggested command, and "KEY=", left by an unset shell variable.
		if strings.Trim(value, ". \t\r\n") == "" {
			return "", errors.New("after the = goes what was seen")
		}
		return value, nil
	})
	return evidence
}
