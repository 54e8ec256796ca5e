package remote

import (
	"context"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// MaxPageSize is the most that the sidecar puts on a page.
const MaxPageSize = 1000

// EachPage calls fetch once for each page, with the token that the call before returned.
func EachPage(fetch func(token string) (next string, err error)) error {
	token, err := fetch("")
	for err == nil && token != "" {
		token, err = fetch(token)
	}
	return err
}

// ListWorkflows merges pages until it has limit workflows, or all if limit is 0.
func (r *Sidecar) ListWorkflows(
	ctx context.Context, request *stepkeepv1.ListWorkflowsRequest, limit uint,
) (*stepkeepv1.ListWorkflowsResponse, error) {
	all := &stepkeepv1.ListWorkflowsResponse{}
	err := EachPage(func(token string) (string, error) {
		request.PageToken = token
		request.PageSize = MaxPageSize
		if limit > 0 {
			request.PageSize = uint32(min(MaxPageSize, limit-uint(len(all.Workflows))))
		}
		page, err := r.Operator.ListWorkflows(ctx, request)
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

// ListSteps returns the steps of every page.
func (r *Sidecar) ListSteps(ctx context.Context, request *stepkeepv1.ListStepsRequest) (*stepkeepv1.ListStepsResponse, error) {
	all := &stepkeepv1.ListStepsResponse{}
	err := EachPage(func(token string) (string, error) {
		request.PageSize = MaxPageSize
		request.PageToken = token
		page, err := r.Operator.ListSteps(ctx, request)
		all.Steps = append(all.Steps, page.GetSteps()...)
		return page.GetNextPageToken(), err
	})
	return all, err
}

// ListApprovals returns all the pending approvals of a workflow, or of every workflow for "".
func (r *Sidecar) ListApprovals(ctx context.Context, workflowID string) (*stepkeepv1.ListApprovalsResponse, error) {
	all := &stepkeepv1.ListApprovalsResponse{}
	err := EachPage(func(token string) (string, error) {
		page, err := r.Operator.ListApprovals(ctx, &stepkeepv1.ListApprovalsRequest{
			WorkflowId: workflowID,
			PageSize:   MaxPageSize,
			PageToken:  token,
		})
		all.Approvals = append(all.Approvals, page.GetApprovals()...)
		all.DamagedWorkflowIds = append(all.DamagedWorkflowIds, page.GetDamagedWorkflowIds()...)
		return page.GetNextPageToken(), err
	})
	return all, err
}

// EachCheckpoint visits checkpoints, newest first, until visit returns false.
func (r *Sidecar) EachCheckpoint(
	ctx context.Context, request *stepkeepv1.ListCheckpointsRequest, visit func(*stepkeepv1.Checkpoint) bool,
) error {
	return EachPage(func(token string) (string, error) {
		request.PageSize = MaxPageSize
		request.PageToken = token
		page, err := r.Operator.ListCheckpoints(ctx, request)
		for _, checkpoint := range page.GetCheckpoints() {
			if !visit(checkpoint) {
				return "", nil
			}
		}
		return page.GetNextPageToken(), err
	})
}

// ListMemory returns all the keys of a namespace that start with prefix.
func (r *Sidecar) ListMemory(ctx context.Context, namespace, prefix string) (*stepkeepv1.ListMemoryResponse, error) {
	all := &stepkeepv1.ListMemoryResponse{}
	err := EachPage(func(token string) (string, error) {
		request := &stepkeepv1.ListMemoryRequest{Namespace: namespace, Prefix: prefix, PageSize: MaxPageSize, PageToken: token}
		page, err := r.Memory.ListMemory(ctx, request)
		all.Memories = append(all.Memories, page.GetMemories()...)
		return page.GetNextPageToken(), err
	})
	return all, err
}

// ListNamespaces returns all the namespaces.
func (r *Sidecar) ListNamespaces(ctx context.Context) (*stepkeepv1.ListNamespacesResponse, error) {
	all := &stepkeepv1.ListNamespacesResponse{}
	err := EachPage(func(token string) (string, error) {
		page, err := r.Memory.ListNamespaces(ctx, &stepkeepv1.ListNamespacesRequest{PageSize: MaxPageSize, PageToken: token})
		all.Namespaces = append(all.Namespaces, page.GetNamespaces()...)
		return page.GetNextPageToken(), err
	})
	return all, err
}
