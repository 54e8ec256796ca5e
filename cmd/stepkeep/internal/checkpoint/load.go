package checkpoint

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func loadCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "load ID [CHECKPOINT]",
		Short: "Write the state to go on from",
		Long: `Write the state of the newest checkpoint that is not damaged, rejected or stale,
or of CHECKPOINT. Standard output gets the state alone. With --json it gets one
object, with number, version, last_completed_step, state and uncertain_steps.

It changes no file, and says if the files here are not those of the checkpoint.

The exit status is 3 if there is no checkpoint yet. After any other failure, an
agent must not start afresh.`,
		Example: `  stepkeep checkpoint load job-1 > state.json
  stepkeep checkpoint load job-1 --json | jq -r .last_completed_step`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			named := cmdline.OptionalArg(args, 1)
			reply, err := loadCheckpoint(ctx, r, id, named)
			if named == "" && remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) {
				return cmdline.Exit(cmdline.ExitAbsent, fmt.Errorf("workflow %q has no checkpoint yet; save one with: %s",
					id, c.Suggest("checkpoint save --state FILE", id)))
			} else if err != nil {
				return err
			}
			warnOfLoad(c, id, reply)
			targets, err := warnOfFiles(ctx, c, r, id, reply.GetCheckpoint())
			if err != nil {
				return err
			}
			if c.JSON {
				return printLoaded(ctx, c, r, id, reply, targets.member())
			}
			c.Warn("loaded checkpoint %s", display.Checkpoint(reply.GetCheckpoint()))
			for _, note := range reply.GetNotes() {
				c.Warn("a rewind left this note: %s", note)
			}
			return c.PrintValue(ctx, r, id, reply.GetState())
		}),
	}
}

// warnOfLoad says what an agent should know before it builds on a state.
func warnOfLoad(c *cli.Env, id string, reply *stepkeepv1.LoadCheckpointResponse) {
	for _, skipped := range reply.GetSkipped() {
		if damage := skipped.GetDamage(); damage != "" {
			c.Warn("passed over checkpoint %d, which is damaged: %s; run: %s", skipped.GetNumber(), damage, c.Suggest("verify", id))
		} else {
			c.Warn("passed over checkpoint %d, which is %s", skipped.GetNumber(), display.Trust(skipped))
		}
	}
	if loaded := reply.GetCheckpoint(); display.InDoubt(loaded) {
		c.Warn("checkpoint %d is %s; see: %s",
			loaded.GetNumber(), display.Trust(loaded), c.Suggest("checkpoint show", id, numberOf(loaded)))
	}
	for _, s := range reply.GetUncertainSteps() {
		c.Warn("step %q may or may not have had its effect; see: %s", s.GetStepId(), c.Suggest("steps", id, s.GetStepId()))
	}
}

// printLoaded writes the reply as JSON, with the state itself as a member. The reply's own Value
// would hold the state in a string, or only refer to a blob.
func printLoaded(
	ctx context.Context, c *cli.Env, r *remote.Sidecar, id string, reply *stepkeepv1.LoadCheckpointResponse, more ...display.Member,
) error {
	data, err := r.ReadValue(ctx, id, reply.GetState())
	if err != nil {
		return err
	}
	state := display.Member{Name: "state_base64", Value: data}
	if remote.HoldsJSON(reply.GetState()) {
		state = display.Member{Name: "state", Value: json.RawMessage(data)}
	}
	loaded := reply.GetCheckpoint()
	reply.State = nil
	members := []display.Member{
		{Name: "number", Value: loaded.GetNumber()},
		{Name: "version", Value: loaded.GetVersion()},
		{Name: "last_completed_step", Value: loaded.GetLastCompletedStep()},
		state,
	}
	return display.JSON(c.Stdout, reply, append(members, more...)...)
}
