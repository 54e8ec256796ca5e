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

// A Decision says who approved or denied a request, when and why.
type Decision struct {
	ApprovalID string    `json:"approval_id"`
	By         string    `json:"by"`
	Reason     string    `json:"reason"`
	Time       time.Time `json:"time"`
}

// An ApprovalOption adjusts an approval.
type ApprovalOption func(*approvalTerms)

// approvalTerms say what a person is asked, and for how long.
type approvalTerms struct {
	action     any
	expiresIn  time.Duration
	staleAfter time.Duration
	// answer is the type of the answer or the edit that a person may give, or nil.
	answer reflect.Type

	// shown is the action's canonical JSON, which is the same on every run.
	shown []byte
}

// ExpiresIn fails the step with [ErrExpired] if nobody decides within d.
func ExpiresIn(d time.Duration) ApprovalOption {
	return func(t *approvalTerms) { t.expiresIn = max(d, 1) }
}

// StaleAfter limits how long an approval stays valid. If an attempt would begin more than d after
// the approval, the person is asked again. Only [RequireApproval] takes this option.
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

// RequestApproval waits for a person to approve action, which they are shown as JSON. It returns a
// nil error only if they approve. If they deny it, the error matches [ErrDenied], and the Decision
// says who did and why. A replay with another action gives [ErrMismatch].
//
// The decision is recorded, and never expires. To have an approval checked at the moment of the
// effect, use [RequireApproval].
func RequestApproval(ctx context.Context, step string, action any, opts ...ApprovalOption) (Decision, error) {
	settings := &stepSettings{approval: newApprovalTerms(action, opts), wait: &wait{kind: pb.StepKind_STEP_KIND_APPROVAL}}
	decision, err := runWait(ctx, step, settings, decodeSignal[Decision]) // A later sidecar may add a field.
	if failed, ok := errors.AsType[*StepError](err); ok && errors.Is(err, ErrDenied) {
		_ = json.Unmarshal(failed.Details, &decision) // If this fails, the error's message still says who and why.
	}
	return decision, err
}

// Ask waits for a person to answer question, which they are shown as JSON. The sidecar checks an
// answer against a schema made from T, and refuses one that does not fit. If the person declines to
// answer, the error matches [ErrDenied].
func Ask[T any](ctx context.Context, step string, question any, opts ...ApprovalOption) (T, error) {
	settings := &stepSettings{approval: newApprovalTerms(question, opts), wait: &wait{kind: pb.StepKind_STEP_KIND_QUESTION}}
	settings.approval.answer = reflect.TypeFor[T]()
	return runWait(ctx, step, settings, decodeAnswer[T])
}

// decodeAnswer is decode for a person's answer. It accepts 3.0 and 1e3 as integers, because the
// schema that checked the answer does.
func decodeAnswer[T any](v value) (T, error) {
	out, err := decode[T](v)
	if err == nil || !v.json {
		return out, err
	}
	plain, _ := canonicalJSON(json.RawMessage(v.bytes)) // If this fails, so does decode.
	if retried, retryErr := decode[T](value{bytes: plain, json: true}); retryErr == nil {
		return retried, nil
	}
	return out, err
}

// RequireApproval lets a step's body run only once a person has approved this exact action. The
// sidecar checks the approval before every attempt. If the person denies it, the step fails with
// [ErrDenied]. A replay with another action gives [ErrMismatch].
func RequireApproval(action any, opts ...ApprovalOption) StepOption {
	return func(s *stepSettings) { s.approval = newApprovalTerms(action, opts) }
}

// RequireReview holds a step's result until a person has reviewed it. If they accept the result,
// the workflow gets it. If they edit it, the workflow gets the edited result. If they reject it,
// the step fails with [ErrDenied], and the body's result stays on record.
func RequireReview(opts ...ApprovalOption) StepOption {
	return func(s *stepSettings) { s.review = newApprovalTerms(nil, opts) }
}

// checkTerms refuses StaleAfter where no attempt follows the approval. It also refuses times that
// are too long. The sidecar would refuse those too, but for a review only after the body had run.
func (s *stepSettings) checkTerms(step string) error {
	for _, t := range []*approvalTerms{s.approval, s.review} {
		isGate := t == s.approval && s.wait == nil
		switch {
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

// proto returns the terms without their action. It returns nil if t is nil.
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

// describe puts the terms in the field of the request that a step of this kind uses.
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
	p.Action, err = x.c.send(ctx, x.id, value{bytes: t.shown, json: true})
	return err
}
