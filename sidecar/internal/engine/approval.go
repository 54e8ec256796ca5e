package engine

import (
	"context"
	"encoding/base64"
	"errors"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// workflowOf returns the ID of the workflow that has an approval.
func (e *Engine) workflowOf(ctx context.Context, c Caller, approvalID string) (string, error) {
	id, err := e.store.Get(ctx, "", journal.Index, workflow.ApprovalKey(approvalID))
	if errors.Is(err, journal.ErrNotFound) || err == nil && c.MayUse(string(id)) != nil {
		return "", workflow.NoApproval(approvalID)
	}
	return string(id), logs.Explain("", err)
}

// DecideApproval approves or denies.
func (e *Engine) DecideApproval(ctx context.Context, c Caller, req *pb.DecideApprovalRequest) (*pb.DecideApprovalResponse, error) {
	id, err := e.workflowOf(ctx, c, req.GetApprovalId())
	if err != nil {
		return nil, err
	}
	req = proto.CloneOf(req)
	if c.Named {
		req.DecidedBy = c.Actor
	}
	// The rules need the text, to check it against the schema.
	if blob := req.GetAnswer().GetBlob(); blob.GetJson() && blob.GetSize() <= limit.Inline {
		var text strings.Builder
		if err := e.ReadBlob(ctx, &pb.ReadBlobRequest{WorkflowId: id, Blob: blob}, &text); err != nil {
			return nil, err
		}
		req.Answer.Kind = &pb.Value_Json{Json: text.String()}
	}
	return decide(ctx, e, c, id, func(tx *workflow.Tx) (*pb.DecideApprovalResponse, error) {
		return tx.DecideApproval(req)
	})
}

// GetApproval returns an approval with its values.
func (e *Engine) GetApproval(ctx context.Context, c Caller, req *pb.GetApprovalRequest) (*pb.GetApprovalResponse, error) {
	id, err := e.workflowOf(ctx, c, req.GetApprovalId())
	if err != nil {
		return nil, err
	}
	return view(ctx, e, id, func(tx *workflow.Tx, _ *logs.Source) (*pb.GetApprovalResponse, error) {
		return tx.GetApproval(req.GetApprovalId())
	})
}

// ListApprovals returns a page of pending approvals.
func (e *Engine) ListApprovals(ctx context.Context, c Caller, req *pb.ListApprovalsRequest) (*pb.ListApprovalsResponse, error) {
	from, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil {
		return nil, badToken()
	}
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return nil, logs.Explain("", err)
	}
	defer snapshot.Close()

	resp, p := &pb.ListApprovalsResponse{}, newPage(req.GetPageSize())
	for pair, err := range e.pending(ctx, snapshot, req.GetWorkflowId(), string(from)) {
		if err != nil {
			return nil, logs.Explain("", err)
		}
		if c.MayUse(string(pair.Value)) != nil {
			continue
		}
		if p.full() || len(resp.GetDamagedWorkflowIds()) == maxPageSize {
			resp.NextPageToken = base64.RawURLEncoding.EncodeToString([]byte(pair.Key))
			break
		}
		_, approvalID := workflow.Pending.Parse(pair.Key)
		a, err := logs.View(ctx, e.store, snapshot, string(pair.Value), func(tx *workflow.Tx, _ *logs.Source) (*pb.Approval, error) {
			return tx.Approval(approvalID)
		})
		if isDamage(err) {
			resp.DamagedWorkflowIds = append(resp.DamagedWorkflowIds, string(pair.Value))
			continue
		}
		if err != nil {
			return nil, err
		}
		resp.Approvals = append(resp.Approvals, a)
		p.add(a)
	}
	return resp, nil
}

// pending yields the index's pending approvals from a key on: those of one
// workflow, or of all if id is empty.
func (e *Engine) pending(ctx context.Context, r journal.Reader, id, from string) iter.Seq2[journal.Pair, error] {
	if id == "" {
		return r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: string(workflow.Pending), From: from})
	}
	return func(yield func(journal.Pair, error) bool) {
		keys, err := logs.View(ctx, e.store, r, id, func(tx *workflow.Tx, _ *logs.Source) ([]string, error) {
			return tx.PendingKeys(), tx.Exists()
		})
		if err != nil {
			yield(journal.Pair{}, err)
		}
		slices.Sort(keys)
		for _, key := range keys {
			if key >= from && !yield(journal.Pair{Key: key, Value: []byte(id)}, nil) {
				return
			}
		}
	}
}
