package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A wait is what makes a step one that the sidecar settles, with no body.
type wait struct {
	kind pb.StepKind
	// describe fills in the request. It is called only if the step is not replayed.
	describe func(ctx context.Context, x *execution, req *pb.BeginStepRequest) error
}

func waitFor(kind pb.StepKind, describe func(*pb.BeginStepRequest)) *wait {
	return &wait{kind, func(_ context.Context, _ *execution, req *pb.BeginStepRequest) error {
		describe(req)
		return nil
	}}
}

// runWait is Run for a wait.
func runWait[T any](ctx context.Context, name string, settings *stepSettings, decode func(value) (T, error)) (result T, err error) {
	if err := checkType("what it waits for", reflect.TypeFor[T]()); err != nil {
		return result, invalid("step %q: %v", name, err)
	}
	err = runStep(ctx, name, settings, nil, func(v value) (err error) {
		result, err = decode(v)
		return err
	})
	return result, err
}

// Sleep waits until d after the time at which this step was first reached. A
// restart neither shortens nor lengthens it. d is at most a hundred years.
func Sleep(ctx context.Context, step string, d time.Duration) error {
	sleep := waitFor(pb.StepKind_STEP_KIND_SLEEP, func(req *pb.BeginStepRequest) {
		req.Wait = &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(max(d, 0))}
	})
	return runStep(ctx, step, &stepSettings{wait: sleep, interchangeable: true}, nil, func(value) error { return nil })
}

// Receive returns the next signal of a name, which may have been sent long
// before. It is a step of that name. After timeout, unless that is 0, it returns
// an error that matches [ErrTimeout], on every replay too.
//
// Fields of the signal that T lacks are ignored, since others write it.
func Receive[T any](ctx context.Context, signal string, timeout time.Duration) (T, error) {
	if timeout < 0 { // a deadline that has passed, as time.Until gives
		timeout = 1
	}
	receive := waitFor(pb.StepKind_STEP_KIND_RECEIVE, func(req *pb.BeginStepRequest) {
		req.Wait = &pb.BeginStepRequest_Receive{Receive: &pb.Receive{Signal: signal, Timeout: durationpb.New(timeout)}}
	})
	return runWait(ctx, signal, &stepSettings{wait: receive}, decodeSignal[T])
}

// decodeSignal lets a signal have other fields than T, but not only others.
func decodeSignal[T any](v value) (T, error) {
	out, err := decode[T](v)
	if err == nil || !v.json {
		return out, err
	}
	var loose T
	empty := reflect.TypeFor[T]().Size() == 0
	if empty || decodeJSON(v.bytes, &loose, false) == nil && !isBytes[T]() && sharesField(v.bytes, loose) {
		return loose, nil
	}
	return out, err
}

func isBytes[T any]() bool { return reflect.TypeFor[T]() == reflect.TypeFor[[]byte]() }

// sharesField reports whether decoding a document gave v anything.
func sharesField[T any](document []byte, v T) bool {
	if !reflect.ValueOf(&v).Elem().IsZero() {
		return true
	}
	var sent, kept map[string]json.RawMessage
	again, _ := encodeJSON(&v) // if it fails, nothing is shared
	if json.Unmarshal(document, &sent) != nil || json.Unmarshal(again, &kept) != nil {
		return false
	}
	for field := range kept {
		if sent[field] != nil {
			return true
		}
	}
	return false
}

// A SignalOption adjusts [Client.Signal].
type SignalOption func(*signalSettings)

type signalSettings struct{ dedupID string }

// DedupID drops the signal if the workflow has had one of the same name and id.
// Inside a step, pass the step's idempotency key.
func DedupID(id string) SignalOption { return func(s *signalSettings) { s.dedupID = id } }

// Signal sends v to a workflow, and returns once it is on disk. It waits there,
// in order, for a [Receive]. The workflow must exist and not have ended.
func (c *Client) Signal(ctx context.Context, workflowID, signal string, v any, opts ...SignalOption) error {
	var settings signalSettings
	for _, opt := range opts {
		opt(&settings)
	}
	// Without an ID of its own, a resend would be a second signal.
	req := &pb.SignalWorkflowRequest{WorkflowId: workflowID, Signal: signal, DedupId: cmp.Or(settings.dedupID, rand.Text())}
	err := checked(cmp.Or(limit.ID("workflow ID", workflowID, limit.WorkflowID), limit.ID("signal", signal, limit.Name),
		limit.Text("DedupID", settings.dedupID, limit.Name)))
	if err == nil {
		req.Value, err = c.sendAny(ctx, workflowID, fmt.Sprintf("signal %q", signal), v)
	}
	if err == nil {
		_, err = c.call(ctx, &pb.Call{Request: &pb.Call_SignalWorkflow{SignalWorkflow: req}})
	}
	return err
}
