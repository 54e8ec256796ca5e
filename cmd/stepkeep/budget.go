package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func (c *cli) budgetCommand() *cobra.Command {
	var most float64
	return &cobra.Command{
		Use:        "budget ID [UNIT LIMIT]",
		SuggestFor: []string{"spend", "spent"},
		Short:      "Show what a workflow has spent, or set a limit on it",
		Long: `Show what a workflow has spent, or set the limit of one unit. LIMIT is the new
total, not an addition. A workflow that parked at its old limit goes on.`,
		Example: `  stepkeep budget q-42
  stepkeep budget q-42 usd 12.50`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 2 {
				return fmt.Errorf("LIMIT is missing; usage: %s", cmd.UseLine())
			} else if len(args) == 3 {
				most, err = parseAmount(args[2])
				if err != nil {
					return fmt.Errorf("invalid LIMIT %q: %w", args[2], err)
				}
			}
			return nil
		},
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			if len(args) == 1 {
				reply, err := r.operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: args[0]})
				if err != nil {
					return err
				}
				return c.print(reply, func(t *display.Table) { fillBudgets(t, reply.GetWorkflow()) })
			}
			seen, err := r.see(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.operator.SetBudget(ctx, &stepkeepv1.SetBudgetRequest{WorkflowId: args[0], Unit: args[1], Limit: most, Seen: seen})
			if err != nil {
				return err
			}
			return c.print(reply, func(t *display.Table) {
				// Every unit is shown, so that a mistyped one stands out.
				for _, line := range display.Spending(reply.GetWorkflow()) {
					t.Row("spent " + line)
				}
				c.fillChange(ctx, r, t, reply.GetWorkflow())
			})
		}),
	}
}

func fillBudgets(t *display.Table, w *stepkeepv1.Workflow) {
	t.Row("UNIT", "SPENT", "LIMIT")
	for _, unit := range display.Units(w) {
		var most string
		if amount, ok := w.GetBudgets()[unit]; ok {
			most = display.Number(amount)
		}
		t.Row(unit, display.Number(w.GetSpent()[unit]), most)
	}
}

func parseAmount(s string) (float64, error) {
	amount, err := strconv.ParseFloat(s, 64)
	if err != nil || limit.Amount("unit", amount) != nil {
		return 0, errors.New("give a number from 0 to 1e15 with no symbol or comma, such as 50000 or 12.50")
	}
	return amount, nil
}
