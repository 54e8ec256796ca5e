package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// effectFlags adds the flags with which a rewind or a fork chooses what becomes of effects.
func (c *cli) effectFlags(cmd *cobra.Command) *stepkeepv1.EffectChoices {
	choices := &stepkeepv1.EffectChoices{}
	choose := func(name, usage string, chosen, other *[]string) {
		eachText(cmd, name, usage+" (can be repeated)", func(step string) error {
			if slices.Contains(*other, step) {
				return errors.New("a step is either kept or redone")
			}
			*chosen = append(*chosen, step)
			return nil
		})
		must(cmd.RegisterFlagCompletionFunc(name, c.completeEffects))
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

// obstacleOf says what would refuse a rewind or a fork, or gives "".
func obstacleOf(cut *stepkeepv1.Cut) string {
	if cut.GetObstacle() == stepkeepv1.Obstacle_OBSTACLE_EFFECTS {
		return cut.GetMessage() + ": add --keep STEP or --redo STEP, or for all of them --keep-effects or --redo-effects"
	}
	return cut.GetMessage()
}

// refuseCut returns the obstacle that a dry run has found, after listing the effects if it is theirs.
func (c *cli) refuseCut(cut *stepkeepv1.Cut) error {
	switch cut.GetObstacle() {
	case stepkeepv1.Obstacle_OBSTACLE_UNSPECIFIED:
		return nil
	case stepkeepv1.Obstacle_OBSTACLE_EFFECTS, stepkeepv1.Obstacle_OBSTACLE_UNSETTLED:
		var t display.Table
		display.FillEffects(&t, cut)
		_ = t.Write(c.stderr) // as with any warning
	}
	return errors.New(obstacleOf(cut))
}

// fillVerdict ends the report of a dry run.
func fillVerdict(t *display.Table, cut *stepkeepv1.Cut) {
	t.Break()
	if obstacle := obstacleOf(cut); obstacle != "" {
		t.Row("nothing was changed; without --dry-run it would be refused: " + obstacle)
	} else {
		t.Row("nothing was changed; to do it, leave out --dry-run")
	}
}
