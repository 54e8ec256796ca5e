package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Steps returns the command "stepkeep steps".
func Steps(c *cli.Env) *cobra.Command {
	var state stepkeepv1.StepState
	var generation *uint32
	var result, lateResult, setAside bool
	cmd := &cobra.Command{
		Use:   "steps ID [STEP]",
		Short: "List a workflow's steps, or show one with its outcome",
		Example: `  stepkeep steps order-7
  stepkeep steps order-7 --state uncertain
  stepkeep steps order-7 charge
  stepkeep steps order-7 charge --generation 0
  stepkeep steps order-7 'llm#2' --result > reply.json`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		PreRunE: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) == 1 && (result || lateResult):
				return errors.New("STEP is missing: a result belongs to one step")
			case len(args) == 1 && generation != nil:
				return errors.New("STEP is missing: --generation picks one step, and --all lists every generation")
			case len(args) == 2 && state != 0:
				return errors.New("--state filters the list, so leave out STEP")
			case len(args) == 2 && setAside:
				return errors.New("--all is for the list; for one STEP, give --generation")
			}
			return nil
		},
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			if len(args) == 1 {
				all, err := r.ListSteps(ctx, &stepkeepv1.ListStepsRequest{WorkflowId: id, State: state, IncludeSetAside: setAside})
				if err != nil {
					return err
				}
				return c.Print(all, func(t *display.Table) { fillSteps(t, all.GetSteps(), setAside) })
			}
			step := args[1]
			reply, err := r.Operator.GetStep(ctx, &stepkeepv1.GetStepRequest{WorkflowId: id, StepId: step, Generation: generation})
			switch {
			case err != nil:
				return err
			case result && reply.GetResult() == nil:
				return fmt.Errorf("step %q is %s and has no result; see: %s",
					step, display.Enum(reply.GetStep().GetState()), c.Suggest("steps", id, step))
			case result:
				return c.PrintValue(ctx, r, id, reply.GetResult())
			case lateResult && reply.GetLateOutcome().GetResult() == nil:
				return fmt.Errorf("step %q has no late result; see: %s", step, c.Suggest("steps", id, step))
			case lateResult:
				return c.PrintValue(ctx, r, id, reply.GetLateOutcome().GetResult())
			}
			return c.Print(reply, func(t *display.Table) { fillStep(c, t, id, reply) })
		}),
	}
	cmdline.EnumFlag(cmd, &state, "state", "only those in this `STATE`")
	cmd.Flags().BoolVar(&setAside, "all", false, "also those that a rewind has set aside")
	cmdline.NumberFlag(cmd, "generation", 0, "the STEP that began after `N` rewinds, even if it is set aside",
		func(n uint32) { generation = &n })
	cmd.Flags().BoolVar(&result, "result", false, "write only the whole result of STEP")
	cmd.Flags().BoolVar(&lateResult, "late-result", false, "write only the whole result that a replaced owner reported for STEP")
	cmd.MarkFlagsMutuallyExclusive("result", "late-result")
	return cmd
}

func fillSteps(t *display.Table, steps []*stepkeepv1.Step, generations bool) {
	t.Row("STEP", "GENERATION", "KIND", "STATE", "ATTEMPT", "BEGAN", "TOOK", "SIZE", "WAITS")
	for _, s := range steps {
		state := display.SetAside(display.Enum(s.GetState()), s.GetSetAside())
		size := ""
		generation := ""
		if generations {
			generation = fmt.Sprint(s.GetGeneration())
		}
		if s.GetHasLateOutcome() {
			state += " (late outcome)"
		}
		if s.GetSize() > 0 {
			size = display.Size(s.GetSize())
		}
		t.Row(s.GetStepId(), generation, display.Enum(s.GetKind()), state, fmt.Sprint(s.GetAttempt()), display.Time(s.GetBeginTime()),
			took(s), size, display.Wait(s))
	}
	t.DropIfEmpty("GENERATION", "WAITS")
}

func fillStep(c *cli.Env, t *display.Table, id string, reply *stepkeepv1.GetStepResponse) {
	s := reply.GetStep()
	step := s.GetStepId()
	t.Field("Step", step)
	t.Field("Inside", s.GetParentStepId())
	t.Field("Kind", display.Enum(s.GetKind()))
	t.Field("State", display.SetAside(display.Enum(s.GetState()), s.GetSetAside()))
	steps := "steps"
	if s.GetSetAside() {
		steps += fmt.Sprint(" --generation ", s.GetGeneration())
	}
	if s.GetSetAside() || s.GetGeneration() > 0 {
		t.Field("Generation", fmt.Sprint(s.GetGeneration()))
	}
	t.Field("Signal", s.GetSignal())
	t.Field("Approval", s.GetApprovalId())
	t.Field("Child", s.GetChildWorkflowId())
	t.Field("Attempt", fmt.Sprintf("%d (%d failed)", s.GetAttempt(), s.GetFailures()))
	t.Field("Idempotency key", s.GetIdempotencyKey())
	t.Field("Input hash", fmt.Sprintf("%x", s.GetInputHash()))
	t.Field("Began", display.Time(s.GetBeginTime()))
	t.Field("Took", took(s))
	t.Field("Due", display.Time(s.GetDueTime()))
	cli.ValueField(t, "Result", reply.GetResult(), c.Suggest(steps+" --result", id, step))
	t.Field("Error", display.Error(reply.GetError()))
	cli.ValueField(t, "Late result", reply.GetLateOutcome().GetResult(), c.Suggest(steps+" --late-result", id, step))
	t.Field("Late error", display.Error(reply.GetLateOutcome().GetError()))
	if s.GetSetAside() {
		return
	}
	if s.GetState() == stepkeepv1.StepState_STEP_STATE_UNCERTAIN {
		t.Field("Next", c.NextForUncertain(id, s)...)
	}
	t.Field("Next", c.NextForWaits(id, s)...)
}

func took(s *stepkeepv1.Step) string {
	if s.GetBeginTime() == nil || s.GetEndTime() == nil {
		return ""
	}
	d := s.GetEndTime().AsTime().Sub(s.GetBeginTime().AsTime())
	if d < time.Millisecond {
		return "<1ms"
	}
	return d.Round(time.Millisecond).String()
}
