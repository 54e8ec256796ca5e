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

// A wait describes a step that has no body. The sidecar itself gives such a step its outcome.
type wait struct {
	kind pb.StepKind
	// describe fills in the request. It is called only if the step is not replayed.
	describe func(ctx context.Context, x *execution, req *pb.BeginStepRequest) error
}

func waitFor(kind pb.StepKind, describe func(*pb.BeginStepRequest)) *wait {
	return &wait{kind: kind, describe: func(_ context.Context, _ *execution, req *pb.BeginStepRequest) error {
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

// Sleep is a durable sleep. It waits until d after the step was first reached, so a restart neither
// shortens nor lengthens it. d is at most a hundred years.
func Sleep(ctx context.Context, step string, d time.Duration) error {
	sleep := waitFor(pb.StepKind_STEP_KIND_SLEEP, func(req *pb.BeginStepRequest) {
		req.Wait = &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(max(d, 0))}
	})
	return runStep(ctx, step, &stepSettings{wait: sleep, interchangeable: true}, nil, func(value) error { return nil })
}

// Receive waits for the next signal of the given name, and returns its value. The signal may have
// been sent long before. Receive is a step, and has the signal's name.
//
// If no signal comes within timeout, the error matches [ErrTimeout], on every replay too. A timeout
// of 0 waits for ever.
//
// Fields of the signal that T lacks are ignored, since other programs write signals.
func Receive[T any](ctx context.Context, signal string, timeout time.Duration) (T, error) {
	if timeout < 0 { // time.Until gives this for a deadline that has passed.
		timeout = 1
	}
	receive := waitFor(pb.StepKind_STEP_KIND_RECEIVE, func(req *pb.BeginStepRequest) {
		req.Wait = &pb.BeginStepRequest_Receive{Receive: &pb.Receive{Signal: signal, Timeout: durationpb.New(timeout)}}
	})
	return runWait(ctx, signal, &stepSettings{wait: receive}, decodeSignal[T])
}

// decodeSignal is decode for a value that another program wrote. The value may have fields that
// T lacks, as long as it also has one that T knows.
func decodeSignal[T any](v value) (T, error) {
	out, strictErr := decode[T](v)
	if strictErr == nil || !v.json {
		return out, strictErr
	}
	var loose T
	if reflect.TypeFor[T]().Size() == 0 { // The caller wants nothing of the value.
		return loose, nil
	}
	err := decodeJSON(v.bytes, &loose, false)
	if err == nil && !isBytes[T]() && sharesField(v.bytes, loose) {
		return loose, nil
	}
	return out, strictErr
}

func isBytes[T any]() bool { return reflect.TypeFor[T]() == reflect.TypeFor[[]byte]() }

// sharesField reports whether v, which was decoded from document, has any field in common with it.
func sharesField[T any](document []byte, v T) bool {
	if !reflect.ValueOf(&v).Elem().IsZero() {
		return true
	}
	var sent, kept map[string]json.RawMessage
	again, _ := encodeJSON(&v) // If this fails, they share nothing.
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

// DedupID drops the signal if the workflow has already had one with the same name and id. Inside a
// step, pass the step's idempotency key.
func DedupID(id string) SignalOption { return func(s *signalSettings) { s.dedupID = id } }

// Signal sends v to a workflow, and returns once it is on disk. The signals of one name queue in
// order until a [Receive] takes them. The workflow must exist, and must not have ended.
func (c *Client) Signal(ctx context.Context, workflowID, signal string, v any, opts ...SignalOption) error {
	var settings signalSettings
	for _, opt := range opts {
		opt(&settings)
	}
	// Every signal gets a dedup ID, or a resend would be a second signal.
	req := &pb.SignalWorkflowRequest{WorkflowId: workflowID, Signal: signal, DedupId: cmp.Or(settings.dedupID, rand.Text())}
	err := checked(cmp.Or(
		limit.ID("workflow ID", workflowID, limit.WorkflowID),
		limit.ID("signal", signal, limit.Name),
		limit.Text("DedupID", settings.dedupID, limit.Name),
	))
	if err != nil {
		return err
	}
	req.Value, err = c.sendAny(ctx, workflowID, fmt.Sprintf("signal %q", signal), v)
	if err != nil {
		return err
	}
	_, err = c.call(ctx, &pb.Call{Request: &pb.Call_SignalWorkflow{SignalWorkflow: req}})
	return err
}
