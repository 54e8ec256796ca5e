package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) memoryListCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "list [NAMESPACE [PREFIX]]",
		SuggestFor: []string{"ls", "namespaces", "keys"},
		Short:      "List the namespaces, or the keys of one",
		Example: `  stepkeep memory list
  stepkeep memory list users team/`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			if len(args) > 0 {
				all, err := r.listMemory(ctx, args[0], optionalArg(args, 1))
				if err != nil {
					return err
				}
				return c.print(all, func(t *display.Table) { display.FillMemories(t, all.GetMemories()) })
			}
			all, err := r.listNamespaces(ctx)
			if err != nil {
				return err
			}
			return c.print(all, func(t *display.Table) {
				t.Row("NAMESPACE", "KEYS", "GOVERNED")
				for _, n := range all.GetNamespaces() {
					t.Row(n.GetName(), fmt.Sprint(n.GetKeys()), display.YesNo(n.GetGoverned()))
				}
			})
		}),
	}
}

func (r *remote) listMemory(ctx context.Context, namespace, prefix string) (*stepkeepv1.ListMemoryResponse, error) {
	all := &stepkeepv1.ListMemoryResponse{}
	return all, eachPage(func(token string) (string, error) {
		page, err := r.memory.ListMemory(ctx, &stepkeepv1.ListMemoryRequest{Namespace: namespace, Prefix: prefix, PageSize: maxPageSize, PageToken: token})
		all.Memories = append(all.Memories, page.GetMemories()...)
		return page.GetNextPageToken(), err
	})
}

func (r *remote) listNamespaces(ctx context.Context) (*stepkeepv1.ListNamespacesResponse, error) {
	all := &stepkeepv1.ListNamespacesResponse{}
	return all, eachPage(func(token string) (string, error) {
		page, err := r.memory.ListNamespaces(ctx, &stepkeepv1.ListNamespacesRequest{PageSize: maxPageSize, PageToken: token})
		all.Namespaces = append(all.Namespaces, page.GetNamespaces()...)
		return page.GetNextPageToken(), err
	})
}
