package main

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A decision is what the operator found at the destination, as it was typed.
type decision struct {
	flag, text string
}

func (c *cli) resolveCommand() *cobra.Command {
	var decisions []decision
	var note textFlag
	cmd := &cobra.Command{
		Use:   "resolve ID STEP",
		Short: "Settle an uncertain, failed or mismatched step",
		Long: `Settle an uncertain or failed step, or one that parked its workflow with a mismatch.

First look at the destination, under the idempotency key that
"stepkeep steps ID STEP" shows. Then say what you found,
with one of --done, --done-file, --done-bytes, --retry and --fail.`,
		Example: `  stepkeep resolve order-7 charge --done '{"charge_id": "ch_42"}' --note 'seen in the dashboard'
  stepkeep resolve order-7 charge --done-file charge.json
  stepkeep resolve order-7 charge --retry
  stepkeep resolve order-7 charge --fail 'the card was declined'`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if len(decisions) != 1 {
				return errors.New("give exactly one of --done JSON, --done-file FILE, --done-bytes FILE, --retry and --fail MESSAGE")
			}
			return nil
		},
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			request := &stepkeepv1.ResolveStepRequest{WorkflowId: args[0], StepId: args[1], Note: string(note), RequestId: rand.Text()}
			if err := decisions[0].fill(ctx, r, request); err != nil {
				return err
			}
			seen, err := r.see(ctx, args[0])
			if err != nil {
				return err
			}
			request.Seen = seen
			reply, err := r.operator.ResolveStep(ctx, request)
			if err != nil {
				return err
			}
			return c.printChange(ctx, r, reply, reply.GetWorkflow(), reply.GetStep())
		}),
	}
	decide := func(flag string) func(string) error {
		return func(text string) error {
			if strings.TrimSpace(text) == "" {
				return errors.New("it is empty")
			} else if flag == "retry" && text != "true" {
				return errors.New("it takes no value")
			}
			decisions = append(decisions, decision{flag, text})
			return nil
		}
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	eachText(cmd, "done", "it happened, and this `JSON` is its result", decide("done"))
	flags.Func("done-file", "it happened, and its result is the JSON in `FILE` (- is standard input)", decide("done-file"))
	flags.Func("done-bytes", "it happened, and its result is the raw bytes of `FILE` (- is standard input)", decide("done-bytes"))
	flags.BoolFunc("retry", "it did not happen: run it again", decide("retry"))
	eachText(cmd, "fail", "give the workflow an error with this `MESSAGE`, and do not run it again", decide("fail"))
	flags.Var(&note, "note", "`TEXT` to keep in the history")
	return cmd
}

// fill sets the request's resolution.
func (d decision) fill(ctx context.Context, r *remote, request *stepkeepv1.ResolveStepRequest) error {
	var result []byte
	var err error
	switch d.flag {
	case "retry":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Retry{Retry: true}
		return nil
	case "fail":
		request.Resolution = &stepkeepv1.ResolveStepRequest_Fail{Fail: &stepkeepv1.Error{Message: d.text}}
		return nil
	case "done":
		result, err = typedJSON("--done", d.text)
	case "done-file":
		result, err = readJSONFile(d.text)
	case "done-bytes":
		result, err = readRawFile(d.text)
	}
	if err != nil {
		return err
	}
	// A mistyped ID must not leave a large value stored under that ID.
	if _, err := r.operator.GetStep(ctx, &stepkeepv1.GetStepRequest{WorkflowId: request.GetWorkflowId(), StepId: request.GetStepId()}); err != nil {
		return err
	}
	value, err := r.makeValue(ctx, request.GetWorkflowId(), result, d.flag != "done-bytes")
	request.Resolution = &stepkeepv1.ResolveStepRequest_Done{Done: value}
	return err
}
