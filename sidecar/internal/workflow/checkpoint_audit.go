package workflow

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	captured = pb.CheckpointState_CHECKPOINT_STATE_CAPTURED
	verified = pb.CheckpointState_CHECKPOINT_STATE_VERIFIED
	rejected = pb.CheckpointState_CHECKPOINT_STATE_REJECTED
	stale    = pb.CheckpointState_CHECKPOINT_STATE_STALE

	// always is the doubt time of a checkpoint that cannot be trusted at any time.
	always = 1
)

func trustName(state pb.CheckpointState) string { return word(state.String(), "CHECKPOINT_STATE_") }

func inDoubt(state pb.CheckpointState) bool { return state == rejected || state == stale }

func isRejected(c *storedv1.Checkpoint) bool { return c.GetAudit() != nil && !c.GetAudit().GetPassed() }

// expiry returns when a checkpoint goes stale, or 0 if it never does. An audit that passes restarts
// its time.
func expiry(c *storedv1.Checkpoint, planned *pb.PlannedCheckpoint) int64 {
	d := shortest(c.GetSaved().GetValidFor(), planned.GetValidFor())
	if d == 0 || isRejected(c) {
		return 0
	}
	return cmp.Or(nanos(c.GetAudit().GetAuditTime()), c.GetCreateTime()) + int64(d)
}

// doubtTime returns from when a checkpoint is rejected or stale, or 0.
func (tx *Tx) doubtTime(c *storedv1.Checkpoint) int64 {
	planned, fingerprint := tx.planned(c.GetSaved().GetName()), c.GetSaved().GetFingerprint()
	if c.GetAudit() != nil {
		fingerprint = c.GetAudit().GetFingerprint()
	}
	if isRejected(c) || fingerprint != planned.GetFingerprint() {
		return always
	}
	return expiry(c, planned)
}

// updateDoubt copies the newest checkpoint's doubt time into the workflow's record, so that a step
// need not read the checkpoint.
func (tx *Tx) updateDoubt() {
	tx.record.DoubtTime = tx.doubtTime(tx.checkpoint(tx.record.GetCheckpoint()))
}

// trust returns where a checkpoint stands now.
func (tx *Tx) trust(c *storedv1.Checkpoint) pb.CheckpointState {
	switch doubt := tx.doubtTime(c); {
	case isRejected(c):
		return rejected
	case doubt != 0 && doubt <= tx.Now.UnixNano():
		return stale
	case c.GetAudit() != nil && missingEvidence(tx.planned(c.GetSaved().GetName()), c.GetEvidenceKeys(), c.GetAudit().GetKeys()) == nil:
		return verified
	}
	return captured
}

// trustworthy reports whether a checkpoint is safe to go back to. A verified one is. One that is
// only captured is if no plan or audit calls for its verification, or if it is the start of a loop,
// which has done no work yet.
func (tx *Tx) trustworthy(c *storedv1.Checkpoint) bool {
	state, saved := tx.trust(c), c.GetSaved()
	startsLoop := saved.GetTurn() != nil && saved.GetTurn().GetNumber() == 0
	return state == verified || state == captured && (startsLoop || tx.planned(saved.GetName()) == nil && !saved.GetAudited())
}

// parkIfInDoubt parks a workflow that would build on a rejected checkpoint, or on one that was stale
// when this execution opened. A checkpoint that goes stale while the execution runs does not park
// it, since nothing is resumed from that checkpoint.
func (tx *Tx) parkIfInDoubt() {
	if t := tx.record.GetDoubtTime(); t != 0 && t <= tx.record.GetExecution().GetOpenTime() {
		c := tx.checkpointSummary(tx.checkpoint(tx.record.GetCheckpoint()))
		tx.park(pb.ParkReason_PARK_REASON_UNVERIFIED, c.GetStepId(), "%s", tx.untrustedMessage(c, "cannot go on"))
	}
}

func (tx *Tx) untrustedMessage(c *pb.Checkpoint, consequence string) string {
	if c.GetNumber() == 0 {
		return fmt.Sprintf("workflow %q %s: its plan requires checkpoint %q, which it has not reached; run code that saves it, or: %s",
			tx.ID, consequence, c.GetName(), command("cancel", tx.ID))
	}
	verify := []string{"checkpoint", "verify", tx.ID, decimal(c.GetNumber())}
	entry, _ := tx.tryCheckpoint(c.GetNumber())
	// A new audit replaces the last one with its evidence, so that evidence does not count.
	needed := missingEvidence(tx.planned(c.GetName()), entry.GetEvidenceKeys())
	for _, key := range needed[:min(len(needed), 3)] {
		verify = append(verify, "--evidence", key+"=...")
	}
	state := trustName(c.GetState())
	if c.GetState() == captured {
		state = "not verified"
	}
	return fmt.Sprintf(
		"workflow %q %s: checkpoint %d (%q) is %s; if a look at the world bears it out: %s; "+
			"otherwise choose one from %s and: %s CHECKPOINT",
		tx.ID, consequence, c.GetNumber(), c.GetName(), state, command(verify...), command("checkpoint", "list", tx.ID),
		command("rewind", tx.ID))
}

func decimal(n uint32) string { return strconv.FormatUint(uint64(n), 10) }

// An auditPayload is the payload of evidence or of an audit.
type auditPayload struct {
	Reason   string            `json:"reason,omitempty"`
	Evidence map[string]string `json:"evidence,omitempty"`
}

func (t auditPayload) payload() txn.Payload {
	b, _ := json.Marshal(t) // Strings always encode.
	return txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, b)
}

// evidenceKeys returns the keys whose values are not blank, in order.
func evidenceKeys(evidence map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(evidence)), func(key string) bool { return strings.TrimSpace(evidence[key]) == "" })
}

func (tx *Tx) giveEvidence(n uint32, evidence map[string]string) {
	if len(evidence) > 0 {
		given := &pb.EvidenceGiven{Checkpoint: n, Keys: evidenceKeys(evidence)}
		tx.emit(&pb.Change{Kind: &pb.Change_EvidenceGiven{EvidenceGiven: given}}, auditPayload{Evidence: evidence}.payload())
	}
}

func (tx *Tx) applyEvidence(e txn.Event, given *pb.EvidenceGiven) {
	tx.changeCheckpoint(given.GetCheckpoint(), func(c *storedv1.Checkpoint) {
		c.EvidenceSequence, c.EvidenceKeys = e.Sequence, given.GetKeys()
	})
}

// withEvidence describes a checkpoint with its evidence, or with why that cannot be read.
func (tx *Tx) withEvidence(c *storedv1.Checkpoint) *pb.Checkpoint {
	summary := tx.checkpointSummary(c)
	summary.Damage = tx.firstDamage(c.GetEvidenceSequence(), c.GetAuditSequence())
	if summary.GetDamage() != "" {
		return summary
	}
	var t auditPayload
	for _, sequence := range []uint64{c.GetEvidenceSequence(), c.GetAuditSequence()} {
		// The audit's evidence is merged over the checkpoint's own.
		if sequence != 0 && json.Unmarshal(tx.ReadPayload(sequence), &t) != nil {
			tx.FailDamaged("the evidence of checkpoint " + decimal(numberOf(c)))
		}
	}
	summary.Evidence = t.Evidence
	summary.AuditReason = t.Reason
	return summary
}

// missingForPass describes the required evidence that would still be missing after a finding that
// passes. It returns "" if there is none.
func (tx *Tx) missingForPass(c *storedv1.Checkpoint, f *pb.Finding) string {
	missing := missingEvidence(tx.planned(c.GetSaved().GetName()), c.GetEvidenceKeys(), evidenceKeys(f.GetEvidence()))
	if !f.GetPassed() || missing == nil {
		return ""
	}
	return fmt.Sprintf("its plan requires the evidence %q", missing)
}

// AuditCheckpoint verifies or rejects a checkpoint on the word of someone outside the workflow.
func (tx *Tx) AuditCheckpoint(req *pb.AuditCheckpointRequest) (*pb.AuditCheckpointResponse, error) {
	if err := cmp.Or(tx.prepareForOperator(), tx.checkForkComplete()); err != nil {
		return nil, err
	}
	c, err := tx.liveCheckpoint(req.GetCheckpoint())
	if err != nil {
		return nil, err
	}
	if f := req.GetFinding(); !tx.Served(auditing, req.GetRequestId()) {
		if lack := tx.missingForPass(c, f); lack != "" {
			return nil, refusal.New(pb.Reason_REASON_INVALID,
				"checkpoint %d of workflow %q cannot be verified: %s; give each with --evidence KEY=VALUE", numberOf(c), tx.ID, lack)
		}
		tx.audit(c, f, &pb.CheckpointAudited{AuditedBy: cmp.Or(req.GetAuditedBy(), tx.Actor), RequestId: req.GetRequestId()})
		if !tx.Owned() {
			tx.parkIfPaused()
		}
	}
	return &pb.AuditCheckpointResponse{Checkpoint: tx.withEvidence(tx.checkpoint(numberOf(c))), Workflow: tx.Summary()}, nil
}

// auditAsStep records what a step found, and returns that step's outcome.
func (tx *Tx) auditAsStep(claim *pb.Claim, a *pb.Audit) (txn.Payload, error) {
	c, err := tx.liveCheckpoint(decimal(a.GetCheckpoint()))
	if err != nil {
		return txn.Payload{}, err
	}
	if claim.GetKind() != pb.StepKind_STEP_KIND_INSPECT {
		return txn.Payload{}, refusal.New(pb.Reason_REASON_INVALID,
			"step %q of workflow %q was not begun with inspect, so it cannot end with an audit", claim.GetStepId(), tx.ID)
	}
	f := a.GetFinding()
	if lack := tx.missingForPass(c, f); lack != "" {
		f = &pb.Finding{Reason: "the audit passed, but " + lack, Evidence: f.GetEvidence()}
	}
	// The workflow's own audit does not overrule one from outside.
	if state := tx.trust(c); c.GetAudit().GetStepId() == "" && (state == rejected || state == verified) {
		f = &pb.Finding{Passed: state == verified, Reason: tx.withEvidence(c).GetAuditReason()}
	} else {
		tx.audit(c, f, &pb.CheckpointAudited{AuditedBy: tx.Actor, StepId: claim.GetStepId()})
	}
	if f.GetPassed() {
		return txn.ValuePayload(nil), nil
	}
	reason := cmp.Or(f.GetReason(), "no reason was given")
	return errorPayload(&pb.Error{Code: "rejected", Message: strings.ToValidUTF8(reason[:min(len(reason), limit.ErrorMessage)], "")}), nil
}

func (tx *Tx) audit(c *storedv1.Checkpoint, f *pb.Finding, a *pb.CheckpointAudited) {
	a.Checkpoint, a.Passed, a.Keys, a.AuditTime = numberOf(c), f.GetPassed(), evidenceKeys(f.GetEvidence()), timestamppb.New(tx.Now)
	a.Fingerprint = tx.planned(c.GetSaved().GetName()).GetFingerprint()
	tx.emit(&pb.Change{Kind: &pb.Change_CheckpointAudited{CheckpointAudited: a}}, auditPayload{f.GetReason(), f.GetEvidence()}.payload())
}

func (tx *Tx) applyAudited(e txn.Event, a *pb.CheckpointAudited) {
	tx.changeCheckpoint(a.GetCheckpoint(), func(c *storedv1.Checkpoint) {
		c.Audit, c.AuditSequence = a, e.Sequence
		park := tx.record.GetPark()
		if a.GetPassed() && park.GetReason() == pb.ParkReason_PARK_REASON_UNVERIFIED &&
			park.GetStepId() == c.GetSaved().GetClaim().GetStepId() {
			tx.record.Park, tx.record.Woken = nil, true
		}
	})
	tx.NoteServed(auditing, a.GetRequestId())
	tx.updateDoubt()
}
