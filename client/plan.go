package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"reflect"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A CheckpointType says what a planned checkpoint marks.
type CheckpointType string

// The types of checkpoint.
const (
	Baseline       CheckpointType = "baseline"
	StateCommit    CheckpointType = "state_commit"
	Approval       CheckpointType = "approval"
	PostSideEffect CheckpointType = "post_side_effect"
	Completion     CheckpointType = "completion"
)

const typePrefix = "CHECKPOINT_TYPE_"

// A Planned is a plan's requirements for every checkpoint of one name.
type Planned struct {
	Name string
	Type CheckpointType
	// Evidence lists the keys of the evidence that the checkpoint needs before it can be verified.
	Evidence []string
	// ValidFor has the effect of the option [ValidFor]. Zero means for ever.
	ValidFor time.Duration
	// Fingerprint stands for what the checkpoint depends on, such as a hash of a schema. The
	// checkpoint becomes stale when a later plan has another fingerprint.
	Fingerprint string
	// Optional lets the workflow complete although the checkpoint is not verified.
	Optional bool
}

// DeclarePlan says what the workflow is for, and which checkpoints would show that it got there.
// The workflow cannot complete until the newest checkpoint of each required name is verified. It
// parks instead.
//
// Call DeclarePlan once, before any step. It is not a step itself, so new code can add to the plan
// or change a fingerprint. A later plan never removes a requirement.
func DeclarePlan(ctx context.Context, objective string, checkpoints ...Planned) error {
	p := positionOf(ctx)
	if p == nil {
		return invalid("DeclarePlan is outside any workflow; give it the context that Execute passes to its function")
	}
	plan := &pb.Plan{Objective: limit.Clip(objective, limit.Note)}
	for _, c := range checkpoints {
		kind, known := pb.CheckpointType_value[typePrefix+strings.ToUpper(string(c.Type))]
		if !known && c.Type != "" {
			return invalid("planned checkpoint %q has the unknown type %q", c.Name, c.Type)
		}
		plan.Checkpoints = append(plan.Checkpoints, &pb.PlannedCheckpoint{
			Name:             c.Name,
			Type:             pb.CheckpointType(kind),
			RequiredEvidence: c.Evidence,
			ValidFor:         optional(c.ValidFor),
			Fingerprint:      c.Fingerprint,
			Optional:         c.Optional,
		})
	}
	x := p.frame.x
	if err := cmp.Or(x.halted(), checked(limit.Plan(plan))); err != nil {
		return err
	}
	req := &pb.DeclarePlanRequest{Lease: x.lease, Plan: plan, Serial: x.serials.Add(1)}
	_, err := x.call(x.ctx, &pb.Call{Request: &pb.Call_DeclarePlan{DeclarePlan: req}})
	if err != nil && !errors.Is(err, ErrInvalid) {
		return x.halt(err)
	}
	return err
}

// A Finding is the verdict of an audit, with what the audit saw.
type Finding struct {
	Passed bool
	// Reason says why. The first 16 KiB are kept.
	Reason string
	// Evidence has at most 32 keys, and 64 KiB in all.
	Evidence map[string]string
}

func (f Finding) proto() (*pb.Finding, error) {
	p := &pb.Finding{Passed: f.Passed, Reason: limit.Clip(f.Reason, limit.ErrorMessage), Evidence: validText(f.Evidence)}
	return p, checked(limit.EvidenceSet(p.GetEvidence()))
}

func validText(evidence map[string]string) map[string]string {
	valid := map[string]string{}
	for key, value := range evidence {
		valid[key] = limit.Clip(value, limit.Value)
	}
	return valid
}

type auditor struct {
	state reflect.Type
	// bind decodes a state, and returns the audit applied to it. It fails if the state does not
	// fit.
	bind     func(state value) (func(context.Context) (Finding, error), error)
	settings *stepSettings
}

// Audit runs check right after the checkpoint is saved, to verify it. S is the type of the
// checkpoint's state. That state is only the workflow's own claim, so check should look for itself:
// it should run the tests or read the files. The audit is a step, and takes the options [Retry] and
// [Timeout].
//
// A finding that passes, and has the evidence that the plan requires, verifies the checkpoint. Any
// other finding rejects it. The error of the checkpoint then matches [ErrRejected]. It is a
// [*StepError] whose Message is the finding's reason.
//
// After a rejection, call [Rewind]. Any other step parks the workflow. The end of a [Map] or a
// [Race] does too, so call Rewind inside those.
//
// An error from check is not a finding, and leaves the checkpoint as it was.
func Audit[S any](check func(ctx context.Context, state S) (Finding, error), opts ...StepOption) CheckpointOption {
	a := &auditor{state: reflect.TypeFor[S](), settings: newStepSettings(opts)}
	a.bind = func(v value) (func(context.Context) (Finding, error), error) {
		state, err := decode[S](v)
		return func(ctx context.Context) (Finding, error) { return check(ctx, state) }, err
	}
	a.settings.inspect = true
	return func(s *checkpointSettings) {
		o := a.settings
		hasOtherOption := o.guarded || o.input != nil || o.approval != nil || o.review != nil
		if hasOtherOption || !o.retry.valid() || o.timeout < 0 {
			s.err = invalid("Audit takes only a valid Retry and Timeout")
		}
		s.audit = a
	}
}

// runAudit runs or replays the audit step of the checkpoint with the given number.
func (c *checkpoint) runAudit(ctx context.Context, number uint32) error {
	check, err := c.audit.bind(c.state)
	if err != nil {
		return invalid("the state of checkpoint %q does not fit its Audit: %v", c.id, err)
	}
	s := c.substep("#audit", c.audit.settings)
	s.body = func(ctx context.Context) (outcome, error) {
		// An audit must judge the state that is on record. A Loop has gone on from that state anyway.
		if c.replayed && c.turn == nil {
			state, err := c.recordedState(ctx, number)
			if err != nil && ctx.Err() != nil {
				return outcome{}, err
			}
			if err != nil {
				return outcome{}, c.x.halt(err)
			}
			check, err = c.audit.bind(state)
			if err != nil {
				return outcome{}, c.x.halt(c.x.mismatch(c.id, err))
			}
		}
		found, err := check(ctx)
		if err != nil {
			return outcome{}, err
		}
		finding, err := found.proto()
		return outcome{audit: &pb.Audit{Checkpoint: number, Finding: finding}}, err
	}
	s.enterOrder()
	defer s.x.order.leave(s.ticket)
	s.x.replay.awaitEntry(s.x.ctx, s.id)
	s.entry = s.x.replay.take(s.id)
	s.x.order.identify(s.ticket, s.id, s.entry)
	o, err := s.resolve(ctx)
	return s.deliver(ctx, o, err, func(value) error { return nil })
}

// recordedState loads the state that was saved with a checkpoint.
func (c *checkpoint) recordedState(ctx context.Context, number uint32) (value, error) {
	req := &pb.LoadCheckpointRequest{WorkflowId: c.x.id, Checkpoint: Mark{Number: int(number)}.ID()}
	reply, err := c.x.c.call(ctx, &pb.Call{Request: &pb.Call_LoadCheckpoint{LoadCheckpoint: req}})
	if err != nil {
		return value{}, err
	}
	return c.x.c.fetch(ctx, c.x.id, reply.GetLoadCheckpoint().GetState())
}

// AuditCheckpoint verifies or rejects a checkpoint from outside its workflow. by names the auditor.
// A finding that passes is refused with [ErrInvalid] while evidence that the plan requires is
// missing.
//
// AuditCheckpoint refuses the context of the checkpoint's own workflow. That only catches a
// mistake. Unless the sidecar requires tokens, any program that it admits can audit.
func (c *Client) AuditCheckpoint(ctx context.Context, workflowID, checkpoint, by string, found Finding) (CheckpointInfo, error) {
	if p := positionOf(ctx); p != nil && p.frame.x.id == workflowID {
		return CheckpointInfo{}, invalid("workflow %q cannot audit its own checkpoint from outside; give the checkpoint a client.Audit",
			workflowID)
	}
	finding, err := found.proto()
	err = cmp.Or(
		err,
		checked(limit.ID("workflow ID", workflowID, limit.WorkflowID)),
		checked(limit.ID("checkpoint", checkpoint, limit.StepID)),
	)
	if err != nil {
		return CheckpointInfo{}, err
	}
	req := &pb.AuditCheckpointRequest{
		WorkflowId: workflowID,
		Checkpoint: checkpoint,
		Finding:    finding,
		AuditedBy:  printable(by, limit.Name),
		RequestId:  rand.Text(),
	}
	resp, err := unary(ctx, c, c.operator().AuditCheckpoint, req)
	return checkpointInfo(resp.GetCheckpoint()), err
}
