package inspect

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// List returns the command "stepkeep list".
func List(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.ListWorkflowsRequest{Labels: map[string]string{}}
	var limit uint
	cmd := &cobra.Command{
		Use:        "list",
		SuggestFor: []string{"ls", "workflows"},
		Short:      "List workflows, newest first",
		Example: `  stepkeep list --state parked
  stepkeep list --name checkout --label team=payments --limit 20`,
		Args: cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
			all, err := r.ListWorkflows(ctx, request, limit)
			if err != nil {
				return err
			}
			err = c.Print(all, func(t *display.Table) { fillWorkflows(t, all.GetWorkflows()) })
			for _, id := range all.GetDamagedWorkflowIds() {
				c.Warn("workflow %q is damaged and is not listed; run: %s", id, c.Suggest("verify", id))
			}
			return err
		}),
	}
	cmdline.EnumFlag(cmd, &request.State, "state", "only those in this `STATE`")
	cmd.Flags().Var((*cmdline.TextFlag)(&request.Name), "name", "only those of this `NAME`")
	cmdline.PairFlag(cmd, request.Labels, "label", "KEY=VALUE", "only those with the label", cmdline.AsText)
	cmd.Flags().BoolVar(&request.ExtraEffects, "extra-effects", false, "only those with an extra effect to acknowledge")
	cmd.Flags().UintVar(&limit, "limit", 0, "stop after `N` workflows (default all)")
	return cmd
}

func fillWorkflows(t *display.Table, workflows []*stepkeepv1.Workflow) {
	t.Row("ID", "NAME", "VERSION", "STATE", "PROGRESS", "STEPS", "UPDATED", "STARTS", "PARENT", "SPENT")
	for _, w := range workflows {
		t.Row(w.GetWorkflowId(), w.GetName(), w.GetVersion(), display.State(w), display.Amount(w.GetProgress()), fmt.Sprint(w.GetSteps()),
			display.Time(w.GetUpdateTime()), display.Time(w.GetStartTime()), w.GetParentWorkflowId(),
			strings.Join(display.Spending(w), ", "))
	}
	t.DropIfEmpty("VERSION", "STARTS", "PARENT", "SPENT")
}
