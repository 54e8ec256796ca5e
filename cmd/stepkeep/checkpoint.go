package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) checkpointCommand() *cobra.Command {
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
	cmd.AddCommand(c.checkpointSaveCommand(), c.checkpointLoadCommand(), c.checkpointListCommand(), c.checkpointShowCommand(),
		c.checkpointVerifyCommand(), c.checkpointRejectCommand(), c.checkpointAuditCommand(), c.checkpointPlanCommand())
	return cmd
}

func (r *remote) loadCheckpoint(ctx context.Context, id, checkpoint string) (*stepkeepv1.LoadCheckpointResponse, error) {
	return r.agent.LoadCheckpoint(ctx, &stepkeepv1.LoadCheckpointRequest{WorkflowId: id, Checkpoint: checkpoint})
}

// numberOf names a checkpoint in a way that a newer one cannot take over.
func numberOf(checkpoint *stepkeepv1.Checkpoint) string { return fmt.Sprint(checkpoint.GetNumber()) }

// evidenceFlag adds --evidence, and returns the map that it fills.
func evidenceFlag(cmd *cobra.Command, usage string) map[string]string {
	evidence := map[string]string{}
	pairFlag(cmd, evidence, "evidence", "KEY=VALUE", usage, func(value string) (string, error) {
		// The sidecar suggests KEY=..., and an unset variable leaves KEY=.
		if strings.Trim(value, ". \t\r\n") == "" {
			return "", errors.New("after the = goes what was seen")
		}
		return value, nil
	})
	return evidence
}
