package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/canonical"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/script"
)

// Execute runs fn as the workflow with the given ID, and returns its recorded outcome. Steps that
// earlier executions recorded are replayed. If the workflow has ended, fn is not called.
//
// If another execution owns the workflow, Execute waits for its outcome. If that owner dies,
// Execute takes over.
//
// An error from fn fails the workflow, and is returned as a [*WorkflowError]. Three things end an
// execution with no outcome, and leave the workflow for a later Execute: the end of ctx, a panic,
// and a halt such as [ErrUncertain]. After a [Rewind], Execute calls fn again.
//
// fn should wait for the goroutines that it starts. Execute waits for any step that is still
// running when fn returns.
func Execute[T any](ctx context.Context, c *Client, id string, fn func(context.Context) (T, error), opts ...WorkflowOption) (T, error) {
	var none T
	if err := checkType("the result of a workflow", reflect.TypeFor[T]()); err != nil {
		return none, err
	}
	v, err := c.execute(ctx, id, newWorkflowSettings(opts), recording(fn))
	return decodeResult[T](id, v, err)
}

// decodeResult returns the result of a workflow, unless err is set.
func decodeResult[T any](id string, v value, err error) (result T, _ error) {
	if err != nil {
		return result, err
	}
	if raw, wantsBytes := any(&result).(*[]byte); wantsBytes && !v.json && len(v.bytes) > maxInline {
		*raw = v.bytes // No message or execution holds them any more, so they need no copy.
		return result, nil
	}
	result, err = decode[T](v)
	if err != nil {
		return result, refused(refusal.New(pb.Reason_REASON_MISMATCH, "workflow %q has completed, but %v", id, err))
	}
	return result, nil
}

func (c *Client) execute(ctx context.Context, id string, s *workflowSettings, fn func(context.Context) (outcome, error)) (value, error) {
	req := c.openRequest(id, s)
	req.WantsPermit = script.StepOf(ctx) == nil
	err := cmp.Or(
		checked(limit.ID("workflow ID", id, limit.WorkflowID)),
		s.check("Execute", "Name", "WorkflowInput", "Label", "LeaseTTL", "MaxCrashes", "NoWait", "ResumeFailed",
			"Version", "UpgradeFrom", "Budget", "Renamed", "Removed"),
	)
	var lossyHash []byte
	if err == nil && s.input != nil {
		req.Input, req.InputHash, lossyHash, err = c.sendInput(ctx, id, *s.input)
	}
	if err != nil {
		return value{}, err
	}
	for {
		opened, err := c.open(ctx, req, s.noWait)
		switch {
		case lossyHash != nil && errors.Is(err, ErrConflict):
			req = proto.CloneOf(req)
			req.InputHash = lossyHash
			lossyHash = nil
			continue
		case err != nil:
			return value{}, err
		case opened.GetLease() == "":
			return c.ended(ctx, id, opened)
		}
		x := c.newExecution(ctx, id, opened, nil)
		result, err := x.run(fn)
		if !errors.Is(err, ErrRewound) {
			return result, err
		}
		req = proto.CloneOf(req) // The last request may still be in the send queue.
		req.RequestId = rand.Text()
		req.ResumeFailed = false
	}
}

// A workflowEnd is how a workflow ended, as the sidecar reports it.
type workflowEnd interface {
	GetState() pb.WorkflowState
	GetResult() *pb.Value
	GetError() *pb.Error
}

// ended returns the result or the error of a workflow that has ended.
func (c *Client) ended(ctx context.Context, id string, end workflowEnd) (value, error) {
	switch {
	case end.GetState() == pb.WorkflowState_WORKFLOW_STATE_CANCELED:
		return value{}, refused(refusal.New(pb.Reason_REASON_CANCELED, "workflow %q was canceled: %s", id, end.GetError().GetMessage()))
	case end.GetError() != nil:
		return value{}, workflowError(id, end.GetError())
	}
	return c.fetch(ctx, id, end.GetResult())
}

func (c *Client) openRequest(id string, s *workflowSettings) *pb.OpenWorkflowRequest {
	return &pb.OpenWorkflowRequest{
		WorkflowId:   id,
		Name:         s.name,
		Labels:       s.labels,
		LeaseTtl:     s.leaseTTL,
		MaxCrashes:   s.maxCrashes,
		ResumeFailed: s.resumeFailed,
		Version:      s.version,
		UpgradeFrom:  s.upgradeFrom,
		Budgets:      s.budgets,
		Owner:        c.owner,
		RequestId:    rand.Text(),
		Changes:      s.changes(),
	}
}

// sendInput returns a workflow's input with its hash. If the JSON has lost bytes that are not
// UTF-8, it also returns lossyHash, the hash of the JSON alone. A workflow that release 0.1.0 began
// is bound to that hash.
func (c *Client) sendInput(ctx context.Context, id string, input any) (_ *pb.Value, hash, lossyHash []byte, _ error) {
	document, hash, err := canonicalInput(fmt.Sprintf("the input of workflow %q", id), input)
	if err != nil {
		return nil, nil, nil, err
	}
	if canonical.MayHaveLost(document) {
		if exact := exactHash(hash, input); exact != nil {
			hash, lossyHash = exact, hash
		}
	}
	v, err := c.sendAny(ctx, id, "the input", input)
	return v, hash, lossyHash, err
}

// sendAny is send for a value whose type is known only at run time.
func (c *Client) sendAny(ctx context.Context, id, what string, v any) (*pb.Value, error) {
	encoded, err := encodeAny(what, v)
	if err != nil {
		return nil, invalid("%s of workflow %q cannot be recorded: %v", what, id, err)
	}
	return c.send(ctx, id, encoded)
}

// An opening is the reply to an open, with the time at which the request was last sent.
type opening struct {
	*pb.OpenWorkflowResponse
	sent time.Time
}

// open takes the workflow's lease, or returns its outcome if it has ended. Unless noWait is set,
// it first waits for any other owner.
func (c *Client) open(ctx context.Context, req *pb.OpenWorkflowRequest, noWait bool) (opening, error) {
	for first := true; ; first = false {
		// Once the request is sent, only the reply tells whether there is a lease to release.
		err := c.connect(ctx)
		if err != nil || ctx.Err() != nil {
			return opening{}, cmp.Or(err, ctx.Err())
		}
		opened, err := withGrace(ctx, 0, func(ctx context.Context) (opening, error) {
			reply, sent, err := c.timedCall(ctx, &pb.Call{Request: &pb.Call_OpenWorkflow{OpenWorkflow: req}})
			return opening{reply.GetOpenWorkflow(), sent}, err
		})
		if errors.Is(err, ErrLeaseLost) {
			// An earlier copy of the request took a lease, which expired before its reply arrived.
			req = proto.CloneOf(req)
			req.RequestId = rand.Text()
			continue
		}
		if noWait || !errors.Is(err, ErrBusy) {
			return opened, err
		}
		if first {
			c.log.Info("waiting for another owner of the workflow", "workflow", req.GetWorkflowId(), "reason", err.Error())
		}
		await := &pb.AwaitWorkflowRequest{WorkflowId: req.GetWorkflowId()}
		_, err = c.call(ctx, &pb.Call{Request: &pb.Call_AwaitWorkflow{AwaitWorkflow: await}})
		if err != nil {
			return opening{}, err
		}
	}
}
