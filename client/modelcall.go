package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/stepkeep/stepkeep/client/internal/modelcall"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// This file has what package llm needs of the SDK's internals. See package modelcall.

func init() {
	modelcall.SpendOnce = spendOnce
	modelcall.Attach = attach
	modelcall.Attached = attached
	modelcall.Stopping = isStopping
	modelcall.Option = func(try *modelcall.Try) any {
		return StepOption(func(s *stepSettings) { s.modelCall = try })
	}
}

func isStopping(ctx context.Context) bool {
	x := positionOf(ctx).frame.x
	return x.ctx.Err() != nil || x.halted() != nil
}

// cutOffDetails are the details of a model call's recorded cut-off. Every SDK uses this form.
type cutOffDetails struct {
	Progress json.RawMessage `json:"progress"`
}

// progressDetails returns the details to record with the step's cut-off. They are empty unless the
// step is a model call that had streamed something to its caller.
func (s *step) progressDetails() string {
	if s.modelCall == nil {
		return ""
	}
	progress := s.modelCall.Progress()
	if progress == nil {
		return ""
	}
	return fmt.Sprintf(`{"progress":%s}`, progress)
}

// replayProgress gives a model call what its caller had seen before the recorded cut-off.
func (s *step) replayProgress(failure *pb.Error) {
	if s.modelCall == nil || !failure.GetCutOff() {
		return
	}
	var details cutOffDetails
	if json.Unmarshal([]byte(failure.GetDetailsJson()), &details) == nil {
		s.modelCall.Replay(details.Progress)
	}
}

// attach implements modelcall.Attach. The step is named after its bytes, since another attempt of
// the body may attach other bytes. No code waits for that step, so it has no place in the order of
// outcomes.
func attach(ctx context.Context, data []byte) (string, error) {
	f := positionOf(ctx).frame
	x := f.x
	sum := sha256.Sum256(data)
	id := fmt.Sprintf("%s/reply-%x", f.step.ID, sum[:8])
	_, err := withGrace(x.ctx, len(data), func(ctx context.Context) (*pb.Reply, error) {
		verdict, err := x.beginAttachment(ctx, id, false)
		if verdict.GetExecute() == nil {
			return nil, err
		}
		result, err := x.c.send(ctx, x.id, value{bytes: data})
		if err != nil {
			return nil, err
		}
		req := &pb.FinishStepRequest{
			Lease:        x.lease,
			StepId:       id,
			ParentStepId: f.step.ID,
			Attempt:      verdict.GetExecute().GetAttempt(),
			SeenSequence: new(uint64),
			Builtin:      true,
			Outcome:      &pb.FinishStepRequest_Result{Result: result},
		}
		return x.call(ctx, &pb.Call{Request: &pb.Call_FinishStep{FinishStep: req}})
	})
	if err != nil {
		return "", x.halt(err)
	}
	return id, nil
}

// attached implements modelcall.Attached.
func attached(ctx context.Context, id string) ([]byte, error) {
	x := positionOf(ctx).frame.x
	verdict, err := x.beginAttachment(x.ctx, id, true)
	if err != nil {
		return nil, x.halt(err)
	}
	result := verdict.GetRecorded().GetResult()
	if result == nil {
		return nil, x.halt(fmt.Errorf("%w: step %q, which held the body of a reply, has no result", ErrMismatch, id))
	}
	v, err := x.c.fetch(x.ctx, x.id, result)
	if err != nil {
		return nil, x.halt(err)
	}
	return v.bytes, nil
}

func (x *execution) beginAttachment(ctx context.Context, id string, peek bool) (*pb.BeginStepResponse, error) {
	parent := id[:max(0, strings.LastIndex(id, "/"))]
	req := &pb.BeginStepRequest{Lease: x.lease, StepId: id, ParentStepId: parent, Peek: peek, SeenSequence: new(uint64), Builtin: true}
	reply, err := x.call(ctx, &pb.Call{Request: &pb.Call_BeginStep{BeginStep: req}})
	return reply.GetBeginStep(), err
}

// passOverRepeatedTries moves a model call on to the last of the tries that a library made of it.
//
// A new attempt of the enclosing body re-arms every failed try. If an earlier try then ran again
// and succeeded, the reply would be paid for twice, and no call would reach the reply that is on
// record.
func (s *step) passOverRepeatedTries() {
	for s.modelCall != nil && s.hasRearmedEntry() && s.x.replay.awaitAll(s.x.ctx) == nil {
		passed := s.entry
		if !s.takeRecorded(s.numberWithSameInput) {
			return
		}
		if body := s.frame.body; body != nil && body.mayBeRetried {
			body.mu.Lock()
			body.called = append(body.called, passed.RecordedStep)
			body.mu.Unlock()
		}
	}
}

func (s *step) hasRearmedEntry() bool {
	e := s.entry
	return e != nil && e.GetUnbound() && e.GetSequence() == 0 && bytes.Equal(e.GetInputHash(), s.boundHash)
}
