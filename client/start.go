package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// StartAt makes [Client.Start] hold the workflow back until t.
func StartAt(t time.Time) WorkflowOption {
	return func(s *workflowSettings) { s.startAt = timestamppb.New(t) }
}

// Start creates a workflow for a [Worker] to run, and returns once it is on disk. input may be nil.
// Start takes the options [StartAt], [Label], [Version] and [Budget].
//
// If the ID exists with the same name and input, Start does nothing. If it exists with another name
// or input, Start returns [ErrConflict].
func (c *Client) Start(ctx context.Context, name, id string, input any, opts ...WorkflowOption) error {
	s := newWorkflowSettings(opts)
	s.name = name
	err := cmp.Or(
		checked(limit.ID("workflow ID", id, limit.WorkflowID)),
		s.check("Start", "StartAt", "Label", "Version", "Budget"),
	)
	if err != nil {
		return err
	}
	req := &pb.StartWorkflowRequest{
		WorkflowId: id,
		Name:       name,
		Labels:     s.labels,
		Version:    s.version,
		StartTime:  s.startAt,
		Budgets:    s.budgets,
	}
	req.RequestId = rand.Text()
	var lossyHash []byte
	if input != nil {
		req.Input, req.InputHash, lossyHash, err = c.sendInput(ctx, id, input)
		if err != nil {
			return err
		}
	}
	_, err = c.call(ctx, &pb.Call{Request: &pb.Call_StartWorkflow{StartWorkflow: req}})
	if lossyHash != nil && errors.Is(err, ErrConflict) {
		req = proto.CloneOf(req)
		req.InputHash = lossyHash
		_, err = c.call(ctx, &pb.Call{Request: &pb.Call_StartWorkflow{StartWorkflow: req}})
	}
	return err
}

// Await waits for a workflow to end, and returns its outcome as [Execute] would. It never runs
// the workflow. If the workflow parks, Await returns [ErrParked].
func Await[T any](ctx context.Context, c *Client, id string) (T, error) {
	var none T
	if err := limit.ID("workflow ID", id, limit.WorkflowID); err != nil {
		return none, checked(err)
	}
	req := &pb.AwaitWorkflowRequest{WorkflowId: id, UntilEnded: true}
	reply, err := c.call(ctx, &pb.Call{Request: &pb.Call_AwaitWorkflow{AwaitWorkflow: req}})
	if err != nil {
		return none, err
	}
	v, err := c.ended(ctx, id, reply.GetAwaitWorkflow())
	return decodeResult[T](id, v, err)
}

// WorkflowID returns the ID of the workflow that ctx belongs to, or "" outside one.
func WorkflowID(ctx context.Context) string {
	if p := positionOf(ctx); p != nil {
		return p.frame.x.id
	}
	return ""
}

// StartedVersion returns the [Version] of the code that first ran the workflow, or "" outside a
// workflow. It never changes. Code that uses [UpgradeFrom] can branch on it, to keep calling the
// steps that the older code recorded.
func StartedVersion(ctx context.Context) string {
	if p := positionOf(ctx); p != nil {
		return p.frame.x.startedVersion
	}
	return ""
}
