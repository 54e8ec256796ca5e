package checkpoint

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// effectFlags adds the flags with which a rewind or a fork chooses what becomes of effects.
func effectFlags(c *cli.Env, cmd *cobra.Command) *stepkeepv1.EffectChoices {
	choices := &stepkeepv1.EffectChoices{}
	choose := func(name, usage string, chosen, other *[]string) {
		cmdline.EachText(cmd, name, usage+" (can be repeated)", func(step string) error {
			if slices.Contains(*other, step) {
				return errors.New("a step is either kept or redone")
			}
			*chosen = append(*chosen, step)
			return nil
		})
		cmdline.Must(cmd.RegisterFlagCompletionFunc(name, completeEffects(c)))
	}
	choose("keep", "the effect of this `STEP` stands, and answers the same call again", &choices.Keep, &choices.Redo)
	choose("redo", "the effect of this `STEP` happens again if it is asked for", &choices.Redo, &choices.Keep)
	keep := cmd.Flags().Bool("keep-effects", false, "keep every effect that is not named")
	redo := cmd.Flags().Bool("redo-effects", false, "redo every effect that is not named")
	cmd.MarkFlagsMutuallyExclusive("keep-effects", "redo-effects")
	cmd.PreRun = func(*cobra.Command, []string) {
		if *keep {
			choices.Others = stepkeepv1.EffectChoice_EFFECT_CHOICE_KEEP
		} else if *redo {
			choices.Others = stepkeepv1.EffectChoice_EFFECT_CHOICE_REDO
		}
	}
	return choices
}

// obstacleOf returns the reason why a rewind or a fork would be refused, or "".
func obstacleOf(cut *stepkeepv1.Cut) string {
	if cut.GetObstacle() == stepkeepv1.Obstacle_OBSTACLE_EFFECTS {
		return cut.GetMessage() + ": add --keep STEP or --redo STEP, or for all of them --keep-effects or --redo-effects"
	}
	return cut.GetMessage()
}

// refuseOnObstacle returns an error if a dry run has found an obstacle. If effects are the
// obstacle, it first lists them on standard error.
func refuseOnObstacle(c *cli.Env, cut *stepkeepv1.Cut) error {
	switch cut.GetObstacle() {
	case stepkeepv1.Obstacle_OBSTACLE_UNSPECIFIED:
		return nil
	case stepkeepv1.Obstacle_OBSTACLE_EFFECTS, stepkeepv1.Obstacle_OBSTACLE_UNSETTLED:
		var t display.Table
		display.FillEffects(&t, cut)
		_ = t.Write(c.Stderr) // There is nowhere to report a failure of standard error.
	}
	return errors.New(obstacleOf(cut))
}

// fillDryRunOutcome ends the report of a dry run with whether the real run would be refused.
func fillDryRunOutcome(t *display.Table, cut *stepkeepv1.Cut) {
	t.Break()
	if obstacle := obstacleOf(cut); obstacle != "" {
		t.Row("nothing was changed; without --dry-run it would be refused: " + obstacle)
	} else {
		t.Row("nothing was changed; to do it, leave out --dry-run")
	}
}

// completeEffects offers the effects that lie after the checkpoint of a rewind or a fork.
func completeEffects(c *cli.Env) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
			terms := &stepkeepv1.RewindTerms{Checkpoint: cmdline.OptionalArg(args, 1), DryRun: true}
			request := &stepkeepv1.RewindWorkflowRequest{WorkflowId: cmdline.OptionalArg(args, 0), Terms: terms}
			preview, err := r.Operator.RewindWorkflow(ctx, request)
			for _, e := range preview.GetCut().GetEffects() {
				offer(e.GetStep().GetStepId(), display.Enum(e.GetStep().GetKind()))
			}
			return err
		})
	}
}
