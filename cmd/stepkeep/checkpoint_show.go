package main

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

func (c *cli) checkpointShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "show ID CHECKPOINT",
		SuggestFor: []string{"get", "describe"},
		Short:      "Show a checkpoint with its evidence and notes",
		Example: `  stepkeep checkpoint show job-1 3
  stepkeep checkpoint show job-1 @trusted`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			id := args[0]
			reply, err := r.loadCheckpoint(ctx, id, args[1])
			if err != nil {
				return err
			} else if c.json {
				return c.printLoaded(ctx, r, id, reply)
			}
			return c.print(reply, func(t *display.Table) {
				shown := reply.GetCheckpoint()
				display.FillCheckpoint(t, shown)
				t.Field("Notes", reply.GetNotes()...)
				valueField(t, "Holds", reply.GetState(), c.suggest("checkpoint load", id, numberOf(shown)))
				t.Field("Next", c.nextForCheckpoint(id, shown)...)
			})
		}),
	}
}

// nextForCheckpoint gives the ways to audit a checkpoint that calls for it.
func (c *cli) nextForCheckpoint(id string, checkpoint *stepkeepv1.Checkpoint) []string {
	verified := checkpoint.GetState() == stepkeepv1.CheckpointState_CHECKPOINT_STATE_VERIFIED
	if verified || checkpoint.GetSetAside() || !checkpoint.GetRequired() && !display.InDoubt(checkpoint) {
		return nil
	}
	verify, keys := "checkpoint verify", checkpoint.GetMissingEvidence()
	if checkpoint.GetAuditedBy() != "" { // what the last audit saw does not count for the next
		keys = slices.Concat(keys, slices.Sorted(maps.Keys(checkpoint.GetEvidence())))
	}
	for _, key := range keys {
		verify += " --evidence " + shell.Quote(key+"=...")
	}
	next := []string{"if the world bears it out: " + c.suggest(verify, id, numberOf(checkpoint))}
	if checkpoint.GetState() != stepkeepv1.CheckpointState_CHECKPOINT_STATE_REJECTED {
		next = append(next, "if it does not:            "+c.suggest("checkpoint reject --reason TEXT", id, numberOf(checkpoint)))
	}
	return next
}
