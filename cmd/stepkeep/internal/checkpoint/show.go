package checkpoint

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

func showCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:        "show ID CHECKPOINT",
		SuggestFor: []string{"get", "describe"},
		Short:      "Show a checkpoint with its evidence and notes",
		Example: `  stepkeep checkpoint show job-1 3
  stepkeep checkpoint show job-1 @trusted`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			reply, err := loadCheckpoint(ctx, r, id, args[1])
			if err != nil {
				return err
			}
			if c.JSON {
				return printLoaded(ctx, c, r, id, reply)
			}
			return c.Print(reply, func(t *display.Table) {
				shown := reply.GetCheckpoint()
				display.FillCheckpoint(t, shown)
				t.Field("Notes", reply.GetNotes()...)
				cli.ValueField(t, "Holds", reply.GetState(), c.Suggest("checkpoint load", id, numberOf(shown)))
				t.Field("Next", nextForCheckpoint(c, id, shown)...)
			})
		}),
	}
}

// nextForCheckpoint returns the commands that audit a checkpoint, if it needs an audit.
func nextForCheckpoint(c *cli.Env, id string, checkpoint *stepkeepv1.Checkpoint) []string {
	verified := checkpoint.GetState() == stepkeepv1.CheckpointState_CHECKPOINT_STATE_VERIFIED
	needsAudit := checkpoint.GetRequired() || display.InDoubt(checkpoint)
	if verified || checkpoint.GetSetAside() || !needsAudit {
		return nil
	}
	verify := "checkpoint verify"
	keys := checkpoint.GetMissingEvidence()
	if checkpoint.GetAuditedBy() != "" {
		// The evidence of the last audit does not count for the next one.
		keys = slices.Concat(keys, slices.Sorted(maps.Keys(checkpoint.GetEvidence())))
	}
	for _, key := range keys {
		verify += " --evidence " + shell.Quote(key+"=...")
	}
	next := []string{"if the world bears it out: " + c.Suggest(verify, id, numberOf(checkpoint))}
	if checkpoint.GetState() != stepkeepv1.CheckpointState_CHECKPOINT_STATE_REJECTED {
		next = append(next, "if it does not:            "+c.Suggest("checkpoint reject --reason TEXT", id, numberOf(checkpoint)))
	}
	return next
}
