package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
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

func planCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "plan ID FILE",
		Short: "Declare a workflow's objective and the checkpoints that it must pass",
		Long: `Declare a workflow's objective and the checkpoints that it must pass. It creates
the workflow if need be. A later plan adds to it, and takes no requirement away.

FILE, or standard input for -, holds JSON. Only a checkpoint's name is required:

  {"objective": "Load the orders", "checkpoints": [
    {"name": "loaded", "type": "state_commit", "required_evidence": ["rows"],
     "valid_for": "24h", "fingerprint": "schema-7", "optional": false}]}

A type is baseline, state_commit, approval, post_side_effect or completion.`,
		Example:           `  stepkeep checkpoint plan job-1 plan.json`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			text, err := input.ReadJSON(args[1])
			if err != nil {
				return err
			}
			plan, err := parsePlan(text)
			if err != nil {
				return fmt.Errorf("%s is not a plan: %w; see: stepkeep checkpoint plan --help", input.Name(args[1]), err)
			}
			reply, err := r.Agent.DeclarePlan(ctx, &stepkeepv1.DeclarePlanRequest{WorkflowId: args[0], Plan: plan})
			if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) { display.FillPlan(t, reply.GetPlan()) })
		}),
	}
}

// parsePlan reads a plan in its protojson form, and also accepts types and durations as people
// write them. An unknown field is an error, since a misspelled one would drop a requirement.
func parsePlan(text []byte) (*stepkeepv1.Plan, error) {
	var file struct {
		Objective   string `json:"objective"`
		Checkpoints []struct {
			Name             string   `json:"name"`
			Type             string   `json:"type"`
			RequiredEvidence []string `json:"required_evidence"`
			ValidFor         string   `json:"valid_for"`
			Fingerprint      string   `json:"fingerprint"`
			Optional         bool     `json:"optional"`
		} `json:"checkpoints"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&file)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "a plan"), wrong.Value)
	}
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if file.Objective == "" && len(file.Checkpoints) == 0 {
		return nil, errors.New("it has no objective and no checkpoints")
	}
	plan := &stepkeepv1.Plan{Objective: file.Objective}
	for _, p := range file.Checkpoints {
		planned := &stepkeepv1.PlannedCheckpoint{
			Name:             p.Name,
			RequiredEvidence: p.RequiredEvidence,
			Fingerprint:      p.Fingerprint,
			Optional:         p.Optional,
		}
		word := typeWords.Replace(strings.ToLower(p.Type))
		number, known := display.EnumChoices(planned.GetType())[word]
		planned.Type = stepkeepv1.CheckpointType(number)
		if !known && word != "" {
			return nil, fmt.Errorf("checkpoint %q has the unknown type %q", p.Name, p.Type)
		}
		if p.ValidFor != "" {
			planned.ValidFor, err = parseValidity(p.ValidFor)
			if err != nil {
				return nil, fmt.Errorf("checkpoint %q is valid for %q; %w", p.Name, p.ValidFor, err)
			}
		}
		plan.Checkpoints = append(plan.Checkpoints, planned)
	}
	return plan, nil
}

// typeWords turns each spelling of a checkpoint's type into the words that [display.Enum] gives.
var typeWords = strings.NewReplacer("checkpoint_type_unspecified", "", "checkpoint_type_", "", "_", " ", "-", " ")
