package answer

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Budget returns the command "stepkeep budget".
func Budget(c *cli.Env) *cobra.Command {
	var ceiling float64
	return &cobra.Command{
		Use:        "budget ID [UNIT LIMIT]",
		SuggestFor: []string{"spend", "spent"},
		Short:      "Show what a workflow has spent, or set a limit on it",
		Long: `Show what a workflow has spent, or set the limit of one unit. LIMIT is the new
total, not an addition. A workflow that parked at its old limit goes on.`,
		Example: `  stepkeep budget q-42
  stepkeep budget q-42 usd 12.50`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 2 {
				return fmt.Errorf("LIMIT is missing; usage: %s", cmd.UseLine())
			}
			if len(args) == 3 {
				ceiling, err = cmdline.ParseAmount(args[2])
				if err != nil {
					return fmt.Errorf("invalid LIMIT %q: %w", args[2], err)
				}
			}
			return nil
		},
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			if len(args) == 1 {
				reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: args[0]})
				if err != nil {
					return err
				}
				return c.Print(reply, func(t *display.Table) { fillBudgets(t, reply.GetWorkflow()) })
			}
			seen, err := r.ReadSeen(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.Operator.SetBudget(ctx, &stepkeepv1.SetBudgetRequest{
				WorkflowId: args[0],
				Unit:       args[1],
				Limit:      ceiling,
				Seen:       seen,
			})
			if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) {
				// Every unit is shown, so that a mistyped one stands out.
				for _, line := range display.Spending(reply.GetWorkflow()) {
					t.Row("spent " + line)
				}
				c.FillChange(ctx, r, t, reply.GetWorkflow())
			})
		}),
	}
}

func fillBudgets(t *display.Table, w *stepkeepv1.Workflow) {
	t.Row("UNIT", "SPENT", "LIMIT")
	for _, unit := range display.Units(w) {
		var ceiling string
		if amount, ok := w.GetBudgets()[unit]; ok {
			ceiling = display.Number(amount)
		}
		t.Row(unit, display.Number(w.GetSpent()[unit]), ceiling)
	}
}
