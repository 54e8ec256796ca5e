package client

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/schema"
)

// A Decision is what a person said of an approval.
type Decision struct {
	ApprovalID string    `json:"approval_id"`
	By         string    `json:"by"`
	Reason     string    `json:"reason"`
	Time       time.Time `json:"time"`
}

// An ApprovalOption adjusts an approval.
type ApprovalOption func(*approvalTerms)

// approvalTerms say what a person is asked.
type approvalTerms struct {
	action     any
	expiresIn  time.Duration
	staleAfter time.Duration
	answer     reflect.Type // what a person may give, if anything

	shown []byte // the action's canonical JSON, which is the same on every run
}

// ExpiresIn fails the step with [ErrExpired] if nobody decides within d.
func ExpiresIn(d time.Duration) ApprovalOption {
	return func(t *approvalTerms) { t.expiresIn = max(d, 1) }
}

// StaleAfter is for [RequireApproval]: an attempt that would begin more than d
// after the yes asks again. The other kinds of approval refuse it.
func StaleAfter(d time.Duration) ApprovalOption {
	return func(t *approvalTerms) { t.staleAfter = max(d, 1) }
}

func newApprovalTerms(action any, opts []ApprovalOption) *approvalTerms {
	t := &approvalTerms{action: action}
	for _, opt := range opts {
		opt(t)
	}
	return t
}

// RequestApproval waits for a person to approve action, which they are shown as
// JSON. Only a yes returns nil. After a no the error matches [ErrDenied], and the
// Decision says who and why. A replay with another action gives [ErrMismatch].
//
// The decision is recorded for good. To have it checked at the moment of the
// effect, use [RequireApproval].
func RequestApproval(ctx context.Context, step string, action any, opts ...ApprovalOption) (Decision, error) {
	settings := &stepSettings{approval: newApprovalTerms(action, opts), wait: &wait{kind: pb.StepKind_STEP_KIND_APPROVAL}}
	decision, err := runWait(ctx, step, settings, decodeSignal[Decision]) // a later sidecar may add a field
	if failed, ok := errors.AsType[*StepError](err); ok && errors.Is(err, ErrDenied) {
		_ = json.Unmarshal(failed.Details, &decision) // the error has it all in words
	}
	return decision, err
}

// Ask waits for a person to answer question, which they are shown as JSON. An
// answer that does not fit T is refused when it is given, where T's fields tell
// what fits. If they decline, the error matches [ErrDenied].
func Ask[T any](ctx context.Context, step string, question any, opts ...ApprovalOption) (T, error) {
	settings := &stepSettings{approval: newApprovalTerms(question, opts), wait: &wait{kind: pb.StepKind_STEP_KIND_QUESTION}}
	settings.approval.answer = reflect.TypeFor[T]()
	return runWait(ctx, step, settings, decodeAnswer[T])
}

// decodeAnswer takes 3.0 and 1e3 for integers, as the schema that let them in does.
func decodeAnswer[T any](v value) (T, error) {
	out, err := decode[T](v)
	if err != nil && v.json {
		plain, _ := canonicalJSON(json.RawMessage(v.bytes)) // if it fails, so does decode
		if out, again := decode[T](value{plain, true}); again == nil {
			return out, nil
		}
	}
	return out, err
}

// RequireApproval lets a step's body run only once a person has approved this
// exact action. The sidecar checks that before every attempt. After a no the step
// fails with [ErrDenied], and a replay with another action gives [ErrMismatch].
func RequireApproval(action any, opts ...ApprovalOption) StepOption {
	return func(s *stepSettings) { s.approval = newApprovalTerms(action, opts) }
}

// RequireReview holds a step's result until a person accepts it, or edits it, in
// which case the workflow gets the edit. If they reject it the step fails with
// [ErrDenied], and what the body did stays on record.
func RequireReview(opts ...ApprovalOption) StepOption {
	return func(s *stepSettings) { s.review = newApprovalTerms(nil, opts) }
}

// checkTerms refuses StaleAfter where no attempt follows the yes, and times that
// the sidecar would refuse, for a review only after the body.
func (s *stepSettings) checkTerms(step string) error {
	for _, t := range []*approvalTerms{s.approval, s.review} {
		switch isGate := t == s.approval && s.wait == nil; {
		case t == nil:
		case t.staleAfter != 0 && !isGate:
			return invalid("step %q has the option StaleAfter, which only RequireApproval takes", step)
		case max(t.expiresIn, t.staleAfter) > century:
			return invalid("the approval of step %q would last more than a hundred years", step)
		}
	}
	return nil
}

// encodeAction makes the JSON that a person is shown.
func (t *approvalTerms) encodeAction(step string) (err error) {
	if err := checkType("its action", reflect.TypeOf(t.action)); err != nil {
		return invalid("step %q: %v", step, err)
	}
	t.shown, err = canonicalJSON(t.action)
	if err != nil {
		return invalid("the action of step %q cannot be encoded: %v", step, err)
	}
	return nil
}

// proto returns the terms less their action, or nil if there are none.
func (t *approvalTerms) proto() *pb.ApprovalTerms {
	if t == nil {
		return nil
	}
	p := &pb.ApprovalTerms{ExpiresIn: durationpb.New(t.expiresIn), ValidFor: durationpb.New(t.staleAfter)}
	if t.answer != nil {
		p.SchemaJson = schema.Of(t.answer)
	}
	return p
}

// describe puts the terms where a step of this kind has them.
func (t *approvalTerms) describe(ctx context.Context, x *execution, kind pb.StepKind, req *pb.BeginStepRequest) (err error) {
	p := t.proto()
	switch kind {
	case pb.StepKind_STEP_KIND_APPROVAL:
		req.Wait = &pb.BeginStepRequest_Approval{Approval: p}
	case pb.StepKind_STEP_KIND_QUESTION:
		req.Wait = &pb.BeginStepRequest_Question{Question: p}
	default:
		req.Gate = p
	}
	p.Action, err = x.c.send(ctx, x.id, value{t.shown, true})
	return err
}
