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

// A Planned holds for every checkpoint of its name.
type Planned struct {
	Name string
	Type CheckpointType
	// Evidence has the keys of the evidence without which it cannot be verified.
	Evidence []string
	// ValidFor is as the option of that name. Zero is for ever.
	ValidFor time.Duration
	// Fingerprint stands for what it depends on, such as a hash of a schema. When a
	// later plan has another, it is stale.
	Fingerprint string
	// Optional lets the workflow complete although it is not verified.
	Optional bool
}

// DeclarePlan says what the workflow is for, and which checkpoints would show that
// it got there. The workflow parks, in place of completing, until the newest of each
// name that is not optional is verified.
//
// It is not a step: call it once, before any, so that new code can add to the plan
// or change a fingerprint. No later plan takes a requirement away.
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
	_, err := x.c.call(x.ctx, &pb.Call{Request: &pb.Call_DeclarePlan{DeclarePlan: &pb.DeclarePlanRequest{
		Lease:  x.lease,
		Plan:   plan,
		Serial: x.serials.Add(1),
	}}})
	if err != nil && !errors.Is(err, ErrInvalid) {
		return x.halt(err)
	}
	return err
}

// A Finding is what an audit saw when it looked at the world.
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
	// bind returns the body of the audit, or why the state does not fit it.
	bind     func(state value) (func(context.Context) (Finding, error), error)
	settings *stepSettings
}

// Audit has check look at the world, right after the checkpoint is saved. It is a
// step, and takes the options [Retry] and [Timeout]. S is the type of the state,
// which is only the executor's claim: check should run the tests or read the files.
//
// A pass with the evidence that the plan requires verifies the checkpoint. Anything
// else rejects it: the error then matches [ErrRejected], and is a [*StepError] whose
// Message is the reason. Any further step parks the workflow unless it is rewound. So
// does the end of a [Map] or a [Race], so inside one call [Rewind] there. An error from
// check is no finding, and leaves the checkpoint as it was.
func Audit[S any](check func(ctx context.Context, state S) (Finding, error), opts ...StepOption) CheckpointOption {
	a := &auditor{
		state:    reflect.TypeFor[S](),
		settings: newStepSettings(opts),
		bind: func(v value) (func(context.Context) (Finding, error), error) {
			state, err := decode[S](v)
			return func(ctx context.Context) (Finding, error) { return check(ctx, state) }, err
		},
	}
	a.settings.inspect = true
	return func(s *checkpointSettings) {
		if o := a.settings; o.guarded || o.input != nil || o.approval != nil || o.review != nil || !o.retry.valid() || o.timeout < 0 {
			s.err = invalid("Audit takes only a valid Retry and Timeout")
		}
		s.audit = a
	}
}

func (c *checkpoint) runAudit(ctx context.Context, number uint32) error {
	check, err := c.audit.bind(c.state)
	if err != nil {
		return invalid("the state of checkpoint %q does not fit its Audit: %v", c.id, err)
	}
	s := c.substep("#audit", c.audit.settings)
	s.body = func(ctx context.Context) (outcome, error) {
		if c.replayed && c.turn == nil { // a loop goes on from the recorded state anyway
			state, err := c.recordedState(ctx, number)
			if err != nil && ctx.Err() != nil {
				return outcome{}, err
			}
			if err != nil {
				return outcome{}, c.x.halt(err)
			}
			if check, err = c.audit.bind(state); err != nil {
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

// recordedState returns the state that a pass would vouch for.
func (c *checkpoint) recordedState(ctx context.Context, number uint32) (value, error) {
	req := &pb.LoadCheckpointRequest{WorkflowId: c.x.id, Checkpoint: Mark{Number: int(number)}.ID()}
	reply, err := c.x.c.call(ctx, &pb.Call{Request: &pb.Call_LoadCheckpoint{LoadCheckpoint: req}})
	if err != nil {
		return value{}, err
	}
	return c.x.c.fetch(ctx, c.x.id, reply.GetLoadCheckpoint().GetState())
}

// AuditCheckpoint verifies or rejects a checkpoint from outside its workflow, for a
// process that has looked at the world. by says who did. A pass is refused with
// [ErrInvalid] while evidence that the plan requires is missing.
//
// It refuses the workflow's own context. That stops a slip and no more: the sidecar
// has no roles, so whoever can reach it can audit.
func (c *Client) AuditCheckpoint(ctx context.Context, workflowID, checkpoint, by string, found Finding) (CheckpointInfo, error) {
	if p := positionOf(ctx); p != nil && p.frame.x.id == workflowID {
		return CheckpointInfo{}, invalid("workflow %q cannot audit its own checkpoint from outside; give the checkpoint a client.Audit", workflowID)
	}
	finding, err := found.proto()
	if err := cmp.Or(err, checked(cmp.Or(limit.ID("workflow ID", workflowID, limit.WorkflowID), limit.ID("checkpoint", checkpoint, limit.StepID)))); err != nil {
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
	return checkpointInfos(resp.GetCheckpoint())[0], err
}
