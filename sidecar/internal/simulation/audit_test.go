package simulation

import (
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	captured = pb.CheckpointState_CHECKPOINT_STATE_CAPTURED
	verified = pb.CheckpointState_CHECKPOINT_STATE_VERIFIED
	rejected = pb.CheckpointState_CHECKPOINT_STATE_REJECTED
	outdated = pb.CheckpointState_CHECKPOINT_STATE_STALE

	// milestone is the one name that plans have, and proof the one key of evidence.
	milestone   = "milestone"
	proof       = "tests"
	auditSuffix = "/#audit"

	selfAudited    = "a workflow audits its own checkpoint"
	parkedInDoubt  = "a workflow parks at a checkpoint that is not verified"
	planFulfilled  = "a workflow completes its plan"
	trustsVerified = "the ledger trusts a verified checkpoint"
)

func init() {
	register(feature{
		operations: []operation{
			{"an outsider audits", 70, auditFromOutside},
			{"an operator reads the ledger", 15, func(w *world) bool {
				w.send(message{request: &pb.GetLedgerRequest{WorkflowId: pick(w, w.ids...)}})
				return true
			}},
		},
		moves: []move{
			{"an agent declares a plan", 6, func(w *world, a *agent) bool {
				planned := &pb.PlannedCheckpoint{
					Name:             milestone,
					Optional:         w.chance(30),
					Fingerprint:      pick(w, "", "", "v1", "v2"),
					RequiredEvidence: pick(w, nil, []string{proof}),
				}
				return a.call(w, &pb.DeclarePlanRequest{Lease: a.lease, Plan: &pb.Plan{Checkpoints: []*pb.PlannedCheckpoint{planned}}}, nil)
			}},
			{"an agent audits", 8, auditAsStep},
			{"an agent ends its plan", 60, func(w *world, a *agent) bool {
				due := part[terms](a.life.parts).required && (w.trust(a.life, newestMilestone(a.life)) == verified || w.chance(5))
				return due && a.call(w, &pb.CloseWorkflowRequest{
					Lease:   a.lease,
					Outcome: &pb.CloseWorkflowRequest_Result{Result: w.value()},
				}, a.leave)
			}},
		},
		witness: witnessAudit,
		judge:   judgeAudit,
		expects: []string{selfAudited, parkedInDoubt, planFulfilled, trustsVerified},
	})
}

// terms are what a workflow's plan says of its milestone.
type terms struct {
	planned, required, needsProof bool
	fingerprint                   string
}

func (w *world) someEvidence() map[string]string {
	return pick(w, nil, map[string]string{proof: "ok"})
}

func (w *world) finding() *pb.Finding {
	return &pb.Finding{Passed: w.chance(75), Reason: w.unique(), Evidence: w.someEvidence()}
}

// trust is where a checkpoint stands now.
func (w *world) trust(l *life, c *checkpoint) pb.CheckpointState {
	var t terms
	if c.GetName() == milestone {
		t = *part[terms](l.parts)
	}
	since, fingerprint := c.created, c.GetFingerprint()
	if c.audit != nil {
		since, fingerprint = c.audit.GetAuditTime().AsTime(), c.audit.GetFingerprint()
	}
	switch lasts := c.GetValidFor().AsDuration(); {
	case c.audit != nil && !c.audit.GetPassed():
		return rejected
	case fingerprint != t.fingerprint, lasts > 0 && !w.now.Before(since.Add(lasts)):
		return outdated
	case c.audit == nil, t.needsProof && !slices.Contains(c.evidence, proof) && !slices.Contains(c.audit.GetKeys(), proof):
		return captured
	}
	return verified
}

func newestMilestone(l *life) *checkpoint {
	return part[checkpoints](l.parts).last(func(c *checkpoint) bool { return c.GetName() == milestone })
}

func auditFromOutside(w *world) bool {
	l := w.lives[pick(w, w.ids...)]
	all := *part[checkpoints](l.parts)
	if len(all) == 0 {
		return false
	}
	c := pick(w, all.newest(), all.newest(), pick(w, all...))
	if state := w.trust(l, c); (state == verified || state == captured && c.GetName() != milestone) && w.chance(85) {
		return false
	}
	w.send(message{request: &pb.AuditCheckpointRequest{WorkflowId: l.id, Checkpoint: c.ref(), Finding: w.finding(), RequestId: w.unique()}})
	return true
}

func auditAsStep(w *world, a *agent) bool {
	c := part[checkpoints](a.life.parts).newest()
	step := c.step + auditSuffix
	if c.number == 0 || table[timeline](a.life.parts)[step].ended != 0 && w.chance(85) {
		return false
	}
	return a.call(w, &pb.BeginStepRequest{Lease: a.lease, StepId: step, Inspect: true}, func(d *delivery) {
		if reply, _ := d.reply.(*pb.BeginStepResponse); reply.GetExecute() != nil {
			a.unanswered, a.then = &pb.FinishStepRequest{
				Lease: a.lease, StepId: step, Attempt: reply.GetExecute().GetAttempt(),
				Outcome: &pb.FinishStepRequest_Audit{Audit: &pb.Audit{Checkpoint: c.number, Finding: w.finding()}},
			}, nil
		}
	})
}

func witnessAudit(w *world, l *life, e txn.Event) {
	all := part[checkpoints](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_EvidenceGiven:
		all.numbered(kind.EvidenceGiven.GetCheckpoint()).evidence = kind.EvidenceGiven.GetKeys()
	case *pb.Change_CheckpointAudited:
		c := all.numbered(kind.CheckpointAudited.GetCheckpoint())
		if c.number == 0 {
			w.fail(earned, "a checkpoint that is set aside was audited: %v", e.Change)
		} else if kind.CheckpointAudited.GetStepId() != "" {
			w.saw(selfAudited)
			if w.trust(l, c) == rejected && c.audit.GetStepId() == "" {
				w.fail(earned, "workflow %q overrules the outsider who rejected checkpoint %d", l.id, c.number)
			}
		}
		c.audit = kind.CheckpointAudited
	case *pb.Change_StepFinished:
		if claim := kind.StepFinished.GetClaim(); claim.GetKind() == pb.StepKind_STEP_KIND_INSPECT {
			w.offer(l, claim.GetStepId(), e.Payload.SHA256)
		}
	case *pb.Change_WorkflowParked:
		if kind.WorkflowParked.GetReason() == pb.ParkReason_PARK_REASON_UNVERIFIED {
			w.saw(parkedInDoubt)
		}
	case *pb.Change_WorkflowEnded:
		if kind.WorkflowEnded.GetState() != pb.WorkflowState_WORKFLOW_STATE_COMPLETED {
			return
		}
		if w.trust(l, all.newest()) == rejected {
			w.fail(earned, "workflow %q completes on a rejected checkpoint", l.id)
		} else if part[terms](l.parts).required {
			w.saw(planFulfilled)
			if w.trust(l, newestMilestone(l)) != verified {
				w.fail(earned, "workflow %q completes with its milestone not verified", l.id)
			}
		}
	}
}

func judgeAudit(w *world, d *delivery) {
	passed := d.wrote(func(c *pb.Change) bool { return c.GetCheckpointAudited().GetPassed() })
	switch req := d.request.(type) {
	case *pb.DeclarePlanRequest:
		if t, p := part[terms](d.life.parts), req.GetPlan().GetCheckpoints()[0]; d.err == nil ||
			d.wrote(func(c *pb.Change) bool { return c.GetPlanDeclared() != nil }) {
			t.planned, t.required, t.needsProof = true, t.required || !p.GetOptional(), t.needsProof || len(p.GetRequiredEvidence()) > 0
			if p.GetFingerprint() != "" {
				t.fingerprint = p.GetFingerprint()
			}
		}
	case *pb.AuditCheckpointRequest:
		if passed && !req.GetFinding().GetPassed() || d.err == nil && !table[applied](d.life.parts)[req.GetRequestId()] {
			w.fail(earned, "the finding %v is not what the history has", req.GetFinding())
		}
	case *pb.FinishStepRequest:
		if passed && !req.GetAudit().GetFinding().GetPassed() {
			w.fail(earned, "step %q verified a checkpoint that it did not pass", req.GetStepId())
		}
	case *pb.BeginStepRequest:
		if !req.GetInspect() && req.GetParentStepId() == "" && begins(d, req) &&
			w.trust(d.life, part[checkpoints](d.life.parts).newest()) == rejected {
			w.fail(earned, "step %q builds on a rejected checkpoint", req.GetStepId())
		}
	}
	if reply, _ := d.reply.(*pb.GetLedgerResponse); reply.GetTrusted() != nil {
		c := part[checkpoints](d.life.parts).numbered(reply.GetTrusted().GetNumber())
		if state := w.trust(d.life, c); state == verified {
			w.saw(trustsVerified)
		} else if c.number == 0 || state != captured || c.GetName() == milestone && part[terms](d.life.parts).planned {
			w.fail(earned, "the ledger trusts checkpoint %d, which is %v", reply.GetTrusted().GetNumber(), state)
		}
	}
}
