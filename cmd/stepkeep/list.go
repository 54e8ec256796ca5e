package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) listCommand() *cobra.Command {
	request := &stepkeepv1.ListWorkflowsRequest{Labels: map[string]string{}}
	var limit uint
	cmd := &cobra.Command{
		Use:        "list",
		SuggestFor: []string{"ls", "workflows"},
		Short:      "List workflows, newest first",
		Example: `  stepkeep list --state parked
  stepkeep list --name checkout --label team=payments --limit 20`,
		Args: argsOfUse,
		RunE: c.withRemote(func(ctx context.Context, r *remote, _ []string) error {
			all, err := r.listWorkflows(ctx, request, limit)
			if err != nil {
				return err
			}
			err = c.print(all, func(t *display.Table) { fillWorkflows(t, all.GetWorkflows()) })
			for _, id := range all.GetDamagedWorkflowIds() {
				c.warn("workflow %q is damaged and is not listed; run: %s", id, c.suggest("verify", id))
			}
			return err
		}),
	}
	enumFlag(cmd, &request.State, "state", "only those in this `STATE`")
	cmd.Flags().Var((*textFlag)(&request.Name), "name", "only those of this `NAME`")
	pairFlag(cmd, request.Labels, "label", "KEY=VALUE", "only those with the label", asText)
	cmd.Flags().BoolVar(&request.ExtraEffects, "extra-effects", false, "only those with an extra effect to acknowledge")
	cmd.Flags().UintVar(&limit, "limit", 0, "stop after `N` workflows (default all)")
	return cmd
}

func fillWorkflows(t *display.Table, workflows []*stepkeepv1.Workflow) {
	t.Row("ID", "NAME", "VERSION", "STATE", "PROGRESS", "STEPS", "UPDATED", "STARTS", "PARENT", "SPENT")
	for _, w := range workflows {
		t.Row(w.GetWorkflowId(), w.GetName(), w.GetVersion(), display.State(w), display.Amount(w.GetProgress()), fmt.Sprint(w.GetSteps()),
			display.Time(w.GetUpdateTime()), display.Time(w.GetStartTime()), w.GetParentWorkflowId(), strings.Join(display.Spending(w), ", "))
	}
	t.DropIfEmpty("VERSION", "STARTS", "PARENT", "SPENT")
}

// listWorkflows merges pages until it has limit workflows, or all if limit is 0.
func (r *remote) listWorkflows(ctx context.Context, request *stepkeepv1.ListWorkflowsRequest, limit uint) (*stepkeepv1.ListWorkflowsResponse, error) {
	all := &stepkeepv1.ListWorkflowsResponse{}
	err := eachPage(func(token string) (string, error) {
		request.PageToken, request.PageSize = token, maxPageSize
		if limit > 0 {
			request.PageSize = uint32(min(maxPageSize, limit-uint(len(all.Workflows))))
		}
		page, err := r.operator.ListWorkflows(ctx, request)
		all.Workflows = append(all.Workflows, page.GetWorkflows()...)
		all.DamagedWorkflowIds = append(all.DamagedWorkflowIds, page.GetDamagedWorkflowIds()...)
		all.NextPageToken = page.GetNextPageToken()
		if limit > 0 && uint(len(all.Workflows)) >= limit {
			return "", err
		}
		return all.NextPageToken, err
	})
	return all, err
}
