package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) checkpointLoadCommand() *cobra.Command {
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
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			id, named := args[0], optionalArg(args, 1)
			reply, err := r.loadCheckpoint(ctx, id, named)
			if named == "" && isRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) {
				return exitError{exitAbsent, fmt.Errorf("workflow %q has no checkpoint yet; save one with: %s", id, c.suggest("checkpoint save --state FILE", id))}
			} else if err != nil {
				return err
			}
			c.warnOfLoad(id, reply)
			sites, err := c.warnOfFiles(ctx, r, id, reply.GetCheckpoint())
			if err != nil {
				return err
			}
			if c.json {
				return c.printLoaded(ctx, r, id, reply, sites.member())
			}
			c.warn("loaded checkpoint %s", display.Checkpoint(reply.GetCheckpoint()))
			for _, note := range reply.GetNotes() {
				c.warn("a rewind left this note: %s", note)
			}
			return c.printValue(ctx, r, id, reply.GetState())
		}),
	}
}

// warnOfLoad says what an agent should know before it builds on a state.
func (c *cli) warnOfLoad(id string, reply *stepkeepv1.LoadCheckpointResponse) {
	for _, skipped := range reply.GetSkipped() {
		if damage := skipped.GetDamage(); damage != "" {
			c.warn("passed over checkpoint %d, which is damaged: %s; run: %s", skipped.GetNumber(), damage, c.suggest("verify", id))
		} else {
			c.warn("passed over checkpoint %d, which is %s", skipped.GetNumber(), display.Trust(skipped))
		}
	}
	if loaded := reply.GetCheckpoint(); display.InDoubt(loaded) {
		c.warn("checkpoint %d is %s; see: %s", loaded.GetNumber(), display.Trust(loaded), c.suggest("checkpoint show", id, numberOf(loaded)))
	}
	for _, s := range reply.GetUncertainSteps() {
		c.warn("step %q may or may not have had its effect; see: %s", s.GetStepId(), c.suggest("steps", id, s.GetStepId()))
	}
}

// printLoaded writes the reply with the state itself in place of a Value, which
// would hold it in a string or only refer to it.
func (c *cli) printLoaded(ctx context.Context, r *remote, id string, reply *stepkeepv1.LoadCheckpointResponse, more ...display.Member) error {
	data, err := r.readValue(ctx, id, reply.GetState())
	if err != nil {
		return err
	}
	state := display.Member{Name: "state_base64", Value: data}
	if holdsJSON(reply.GetState()) {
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
	return display.JSON(c.stdout, reply, append(members, more...)...)
}
