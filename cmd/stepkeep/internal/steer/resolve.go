package steer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A decision is one flag that says how to resolve the step, with the text that was typed for it.
type decision struct {
	flag, text string
}

// Resolve returns the command "stepkeep resolve".
func Resolve(c *cli.Env) *cobra.Command {
	var decisions []decision
	var note cmdline.TextFlag
	cmd := &cobra.Command{
		Use:   "resolve ID STEP",
		Short: "Settle an uncertain, failed or mismatched step",
		Long: `Settle an uncertain or failed step, or one that parked its workflow with a mismatch.

For an uncertain or failed step, first look at the destination, under the idempotency
key that "stepkeep steps ID STEP" shows. Then say what you found,
with one of --done, --done-file, --done-bytes, --retry and --fail.

After a mismatch, "stepkeep status ID" names the steps and the choices. Say which is
true, with one of --renamed-from, --new, --removed, --keep and --redo.

After an extra effect, put it right at the destination, and say so with --acknowledge.`,
		Example: `  stepkeep resolve order-7 charge --done '{"charge_id": "ch_42"}' --note 'seen in the dashboard'
  stepkeep resolve order-7 charge --done-file charge.json
  stepkeep resolve order-7 charge --retry
  stepkeep resolve order-7 charge --fail 'the card was declined'
  stepkeep resolve order-7 charge-card --renamed-from charge`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if len(decisions) != 1 {
				return errors.New("give exactly one of --done JSON, --done-file FILE, --done-bytes FILE, --retry and --fail MESSAGE, " +
					"or after a mismatch one of --renamed-from OLD, --new, --removed, --keep and --redo, " +
					"or after an extra effect --acknowledge")
			}
			return nil
		},
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			request := &stepkeepv1.ResolveStepRequest{WorkflowId: args[0], StepId: args[1], Note: string(note), RequestId: rand.Text()}
			if err := decisions[0].fill(ctx, r, request); err != nil {
				return err
			}
			seen, err := r.ReadSeen(ctx, args[0])
			if err != nil {
				return err
			}
			request.Seen = seen
			reply, err := r.Operator.ResolveStep(ctx, request)
			if err != nil {
				return err
			}
			if request.GetAcknowledge() { // The step has not changed.
				return c.PrintChange(ctx, r, reply, reply.GetWorkflow())
			}
			if request.GetRemoved() { // The step keeps its state, which would not say what was done.
				return c.Print(reply, func(t *display.Table) {
					t.Row(fmt.Sprintf("step %q is marked as no longer needed; any effect that it had stands", reply.GetStep().GetStepId()))
					c.FillChange(ctx, r, t, reply.GetWorkflow())
				})
			}
			return c.PrintChange(ctx, r, reply, reply.GetWorkflow(), reply.GetStep())
		}),
	}
	decide := func(flag string) func(string) error {
		return func(text string) error {
			if strings.TrimSpace(text) == "" {
				return errors.New("it is empty")
			}
			decisions = append(decisions, decision{flag, text})
			return nil
		}
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	withoutValue := func(flag, usage string) {
		flags.BoolFunc(flag, usage, func(text string) error {
			if text != "true" {
				return errors.New("it takes no value")
			}
			return decide(flag)(text)
		})
	}
	cmdline.EachText(cmd, "done", "it happened, and this `JSON` is its result", decide("done"))
	flags.Func("done-file", "it happened, and its result is the JSON in `FILE` (- is standard input)", decide("done-file"))
	flags.Func("done-bytes", "it happened, and its result is the raw bytes of `FILE` (- is standard input)", decide("done-bytes"))
	withoutValue("retry", "it did not happen: run it again")
	cmdline.EachText(cmd, "fail", "give the workflow an error with this `MESSAGE`, and do not run it again", decide("fail"))
	cmdline.EachText(cmd, "renamed-from", "it is the recorded step `OLD`, renamed", decide("renamed-from"))
	withoutValue("new", "it is a new step, and the recorded one is wanted too")
	withoutValue("removed", "this recorded step is no longer needed")
	withoutValue("keep", "its input has changed, but its recorded outcome stands")
	withoutValue("redo", "its input has changed: run it again, and the plain steps after it")
	withoutValue("acknowledge", "its extra effect has been dealt with")
	flags.Var(&note, "note", "`TEXT` to keep in the history")
	return cmd
}

// fill sets the request's resolution.
func (d decision) fill(ctx context.Context, r *remote.Sidecar, request *stepkeepv1.ResolveStepRequest) error {
	var result []byte
	var err error
	switch d.flag {
	case "retry":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Retry{Retry: true}
		return nil
	case "fail":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Fail{Fail: &stepkeepv1.Error{Message: d.text}}
		return nil
	case "renamed-from":
		request.Resolution = &stepkeepv1.ResolveStepRequest_RenamedFrom{RenamedFrom: d.text}
		return nil
	case "new":
		request.Resolution = &stepkeepv1.ResolveStepRequest_New{New: true}
		return nil
	case "removed":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Removed{Removed: true}
		return nil
	case "keep":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Keep{Keep: true}
		return nil
	case "redo":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Redo{Redo: true}
		return nil
	case "acknowledge":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Acknowledge{Acknowledge: true}
		return nil
	case "done":
		result, err = input.TypedJSON("--done", d.text)
	case "done-file":
		result, err = input.ReadJSON(d.text)
	case "done-bytes":
		result, err = input.ReadRaw(d.text)
	}
	if err != nil {
		return err
	}
	// A mistyped ID must not leave a large value stored under that ID.
	lookup := &stepkeepv1.GetStepRequest{WorkflowId: request.GetWorkflowId(), StepId: request.GetStepId()}
	if _, err := r.Operator.GetStep(ctx, lookup); err != nil {
		return err
	}
	value, err := r.MakeValue(ctx, request.GetWorkflowId(), result, d.flag != "done-bytes")
	request.Resolution = &stepkeepv1.ResolveStepRequest_Done{Done: value}
	return err
}
