package workflow

import (
	"crypto/sha256"
	"fmt"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// heldStep is the one step of a workflow that only holds a staged write.
const heldStep = "write"

// join brings a namespace into this decision: both are committed, or neither is. If that fails,
// the decision is void, and the rule goes on with an empty namespace.
func (tx *Tx) join(name string) *memory.Tx {
	id := memory.ID(name)
	joined, err := tx.Source.Join(id)
	if err != nil {
		tx.Fail(err)
		empty, _ := memory.Kind.Load(id, txn.NoEntries{}, nil)
		joined = memory.Kind.Begin(empty, txn.NoEntries{}, tx.Now, tx.Actor)
	}
	return joined.(*memory.Tx)
}

func versionPayload(version uint64) txn.Payload {
	return txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, fmt.Appendf(nil, `{"version":%d}`, version))
}

func refusalPayload(r *refusal.Error) txn.Payload {
	return errorPayload(&pb.Error{Code: word(r.Reason.String(), "REASON_"), Message: r.Message})
}

// writeMemory writes and records the step in one commit, or stages the write.
func (tx *Tx) writeMemory(claim *pb.Claim, w *pb.MemoryWrite) {
	ns := tx.join(w.GetNamespace())
	claim.MemoryTarget = memoryTarget(w.GetNamespace(), w.GetKey())
	switch d, refused := ns.Draft(w); {
	case refused != nil:
		tx.emitFinished(&pb.StepFinished{Claim: claim}, refusalPayload(refused))
	case ns.NeedsApproval(d):
		tx.stage(claim, ns, d, w)
	default:
		tx.emitFinished(&pb.StepFinished{Claim: claim}, tx.writeAs(ns, d, claim.GetStepId(), ""))
	}
}

func (tx *Tx) stage(claim *pb.Claim, ns *memory.Tx, d *memory.Draft, w *pb.MemoryWrite) {
	action := ns.Describe(d)
	tx.emit(&pb.Change{Kind: &pb.Change_WriteStaged{WriteStaged: d.WriteStaged}}, d.Value)
	tx.ask(claim, memoryWrite, &pb.ApprovalTerms{ExpiresIn: w.GetExpiresIn()}, action)
}

// writeAs makes a draft take effect for a step, and returns the step's result.
func (tx *Tx) writeAs(ns *memory.Tx, d *memory.Draft, stepID, approvalID string) txn.Payload {
	request := ""
	if tx.HoldsWrite() {
		request = tx.ID
	}
	tx.supersede(memoryTarget(d.GetNamespace(), d.GetKey()), tx.Sequence()+1)
	return versionPayload(ns.Write(d, &pb.Memory{WorkflowId: tx.ID, StepId: stepID, ApprovalId: approvalID}, request))
}

// approveWrite lets a staged write take effect, unless its key has been written since. The approver
// was shown a diff against that one version.
func (tx *Tx) approveWrite(a *storedv1.Approval, settled *pb.ApprovalSettled) error {
	defer tx.endHolder()
	id, staged := a.GetSummary().GetStepId(), tx.Event(a.GetOpenSequence()-1)
	d := &memory.Draft{WriteStaged: staged.Change.GetWriteStaged()}
	ns := tx.join(d.GetNamespace())
	if refused := ns.CheckBase(d); refused != nil {
		settled.State = pb.ApprovalState_APPROVAL_STATE_STALE
		tx.emitSettled(settled, txn.Payload{})
		tx.completeWait(id, refusalPayload(refused))
		return refused
	}
	if staged.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		d.Value = txn.NewPayload(staged.Payload.Kind, tx.ReadPayload(staged.Sequence))
	}
	tx.emitSettled(settled, txn.Payload{})
	tx.completeWait(id, tx.writeAs(ns, d, id, settled.GetApprovalId()))
	return nil
}

// HolderID returns the ID of the workflow that holds a write from outside any workflow while it
// waits for approval. A resent request gets the same ID. It starts with the namespace, so that a
// token's prefix covers it.
func HolderID(w *pb.MemoryWrite, requestID string) string {
	sum := sha256.Sum256([]byte(txn.Text(w.GetNamespace()) + txn.Text(w.GetKey()) + requestID))
	stem, suffix := w.GetNamespace(), fmt.Sprintf("/memory-write-%x", sum[:10])
	return strings.ToValidUTF8(stem[:min(len(stem), limit.WorkflowID-len(suffix))], "") + suffix
}

// HoldWrite creates this workflow to hold a write until a person decides on it, so
// that its approval is like any other.
func (tx *Tx) HoldWrite(w *pb.MemoryWrite, incarnation []byte) (*pb.WriteMemoryResponse, error) {
	if tx.record == nil {
		ns := tx.join(w.GetNamespace())
		d, refused := ns.Draft(w)
		if refused != nil {
			return nil, refused
		}
		if !ns.NeedsApproval(d) || ns.HasWritten(tx.ID) {
			return nil, refusal.New(pb.Reason_REASON_UNAVAILABLE, "namespace %q changed during the write; send it again", w.GetNamespace())
		}
		err := tx.create(&pb.WorkflowCreated{
			Incarnation: incarnation,
			HoldsWrite:  true,
			Labels:      map[string]string{"memory": w.GetNamespace()},
		}, nil)
		if err != nil {
			return nil, err
		}
		claim := &pb.Claim{StepId: heldStep, Kind: pb.StepKind_STEP_KIND_WRITE_MEMORY}
		tx.assignAttempt(claim, nil)
		tx.stage(claim, ns, d, w)
	}
	if !tx.HoldsWrite() {
		return nil, refusal.New(pb.Reason_REASON_CONFLICT,
			"another workflow has the ID %q, which this write needs; send it with another request_id", tx.ID)
	}
	return &pb.WriteMemoryResponse{ApprovalId: tx.step(heldStep).GetApprovalId(), WorkflowId: tx.ID}, nil
}

// HoldsWrite reports whether the workflow was created by HoldWrite.
func (s *State) HoldsWrite() bool { return s.record.GetCreated().GetHoldsWrite() }

// endHolder ends a workflow that only holds a write, once the write has an outcome.
func (tx *Tx) endHolder() {
	if !tx.HoldsWrite() || tx.Ended() || !isRecorded(tx.step(heldStep)) {
		return
	}
	ended, outcome := &pb.WorkflowEnded{State: stateCompleted}, tx.Event(tx.step(heldStep).GetPayloadSequence()).Payload
	if outcome.IsError() {
		ended.State = stateFailed
	}
	tx.end(ended, outcome)
}
