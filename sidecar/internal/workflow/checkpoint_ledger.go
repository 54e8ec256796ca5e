package workflow

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

const (
	ledgerCheckpoints = 20
	ledgerText        = 200
	ledgerBytes       = 2 << 20
)

// addCost returns a with sign times b added. It changes neither, since a reply may be reading them.
func addCost(a, b *storedv1.Cost, sign int64) *storedv1.Cost {
	if b == nil {
		return a
	}
	sum := &storedv1.Cost{Nanos: a.GetNanos() + sign*b.GetNanos(), Spent: a.GetSpent()}
	for unit, amount := range b.GetSpent() {
		sum.Spent = plus(sum.GetSpent(), unit, float64(sign)*amount)
	}
	return sum
}

// recordedCost is what a replay of the step saves.
func recordedCost(step *storedv1.Step) *storedv1.Cost {
	if !isRecorded(step) {
		return nil
	}
	return step.GetCost()
}

// Ledger says where the workflow stands, what can be trusted and what to do next.
func (tx *Tx) Ledger() *pb.GetLedgerResponse {
	saved := tx.record.GetSavedCost()
	l := &pb.GetLedgerResponse{
		Workflow: tx.Summary(), Objective: tx.plan().GetObjective(), UncertainSteps: tx.uncertainSteps(), Restore: tx.pendingRestore(),
		SavedTime: durationpb.New(time.Duration(saved.GetNanos())), SavedSpend: saved.GetSpent(), ExtraEffects: tx.extraEffects(""),
	}
	if tx.record.GetWaitingSteps() > 0 {
		for _, id := range tx.openSteps() {
			a := tx.approval(tx.step(id).GetApprovalId())
			if a.GetSummary().GetState() == pending && len(l.GetOpenApprovals()) < maxListedSteps {
				l.OpenApprovals = append(l.OpenApprovals, tx.approvalSummary(a))
			}
		}
	}
	tx.listInLedger(l)
	var next []string
	l.Decision, l.Reason, next = tx.decision(l)
	l.NextCommand = command(next...)
	return l
}

func (tx *Tx) listInLedger(l *pb.GetLedgerResponse) {
	listed := map[uint32]*pb.Checkpoint{}
	for n := range tx.chain("") {
		listed[n] = brief(tx.listed(n))
		if len(listed) == ledgerCheckpoints {
			break
		}
	}
	var unreached []*pb.Checkpoint
	for _, p := range tx.plan().GetCheckpoints() {
		if n := tx.head(namePrefix + p.GetName()); n == 0 {
			unreached = append(unreached, tx.plannedSummary(p))
		} else if listed[n] == nil {
			listed[n] = brief(tx.listed(n))
		}
	}
	trusted, skipped := tx.newest("", tx.trustworthy)
	if trusted != nil {
		l.Trusted = brief(tx.withEvidence(trusted))
	}
	for _, c := range skipped {
		if same := listed[c.GetNumber()]; same != nil {
			same.Damage = cmp.Or(same.GetDamage(), c.GetDamage())
		}
	}
	for _, n := range slices.Sorted(maps.Keys(listed)) {
		l.Checkpoints = append(l.Checkpoints, listed[n])
	}
	l.Checkpoints = append(l.Checkpoints, unreached...)
	over := proto.Size(l) - ledgerBytes
	for _, c := range l.GetCheckpoints() {
		if over > 0 {
			over -= proto.Size(c)
			c.Evidence, c.Snapshots = nil, nil
			over += proto.Size(c)
		}
	}
}

// brief cuts a checkpoint's texts, so that the ledger fits in a message.
func brief(c *pb.Checkpoint) *pb.Checkpoint {
	cut := func(s string) string {
		if len(s) <= ledgerText {
			return s
		}
		return strings.ToValidUTF8(s[:ledgerText-3], "") + "..."
	}
	c.AuditReason = cut(c.GetAuditReason())
	for key, value := range c.GetEvidence() {
		c.Evidence[key] = cut(value)
	}
	return c
}

// decision says what should happen next, why, and with which command. That command only ever shows
// something or goes on. It never asserts a fact about the world, as an approval does: the reason
// lists such commands.
func (tx *Tx) decision(l *pb.GetLedgerResponse) (_ pb.ResumeDecision, reason string, next []string) {
	park := tx.record.GetPark()
	var newest *pb.Checkpoint
	for _, c := range l.GetCheckpoints() {
		if c.GetNumber() != 0 && c.GetNumber() == tx.record.GetCheckpoint() {
			newest = c
		}
	}
	resumesFromDoubt := newest.GetState() == rejected || newest.GetState() == stale && !tx.Owned()

	switch {
	case len(l.GetUncertainSteps()) > 0:
		id := l.GetUncertainSteps()[0].GetStepId()
		return pb.ResumeDecision_RESUME_DECISION_RECONCILE, tx.uncertainMessage(id), []string{"steps", tx.ID, id}
	case len(l.GetExtraEffects()) > 0:
		effect := l.GetExtraEffects()[0]
		return needsPerson, tx.extraMessage(effect.GetStepId(), effect.GetAttempt()), tx.showExtraCommand(effect)
	case tx.Ended() && tx.Status() != stateFailed:
		return pb.ResumeDecision_RESUME_DECISION_DONE, "it is " + tx.stateName(), []string{"steps", tx.ID}
	case tx.copying():
		return needsPerson, tx.checkForkComplete().Error(), tx.forkWords()
	case tx.record.GetUndoing():
		return needsPerson, tx.restoringMessage(), []string{"workspace", "restore", tx.ID}
	case resumesFromDoubt && (l.GetRestore() == nil || park != nil):
		return reverify, tx.untrustedMessage(newest, "cannot go on"), tx.showCommand(newest, l.GetTrusted())
	case park.GetReason() == pb.ParkReason_PARK_REASON_UNVERIFIED:
		return reverify, park.GetMessage(), tx.showCommand(tx.firstUnverified(), l.GetTrusted())
	case tx.Status() == stateFailed && tx.HoldsWrite():
		return pb.ResumeDecision_RESUME_DECISION_DONE, "its write did not take effect", []string{"steps", tx.ID}
	case tx.Status() == stateFailed:
		reason, next = tx.afterFailure()
		return needsPerson, reason, next
	case park != nil:
		return needsPerson, park.GetMessage(), tx.afterPark(park)
	case len(l.GetOpenApprovals()) > 0:
		id := l.GetOpenApprovals()[0].GetApprovalId()
		return pb.ResumeDecision_RESUME_DECISION_AWAIT_APPROVAL,
			fmt.Sprintf("it waits for approval %s; decide with: %s, or: %s",
				id, command("approve", id), command("deny", id)), []string{"approvals", id}
	case tx.Owned():
		return resume, "it is being executed", []string{"watch", tx.ID}
	}

	reason = "nothing stands in the way; run its agent, or a worker"
	next = []string{"watch", tx.ID}
	if strings.HasPrefix(newest.GetStepId(), "#") { // The checkpoint was saved by an agent with no lease.
		reason = "its agent goes on from the state that it loads"
		next = []string{"checkpoint", "load", tx.ID}
		if l.GetRestore() != nil {
			next = []string{"workspace", "restore", tx.ID}
		}
	}
	if l.GetRestore() != nil {
		reason = tx.restoringMessage()
	} else if newest.GetDamage() != "" {
		reason = fmt.Sprintf("checkpoint %d is %s, and a resume falls back to an earlier one", newest.GetNumber(), condition(newest))
	}
	return resume, reason, next
}

const (
	resume      = pb.ResumeDecision_RESUME_DECISION_RESUME
	reverify    = pb.ResumeDecision_RESUME_DECISION_REVERIFY
	needsPerson = pb.ResumeDecision_RESUME_DECISION_NEEDS_PERSON
)

// showCommand returns the command that shows a doubtful checkpoint, or the way back from a rejected one.
func (tx *Tx) showCommand(c, trusted *pb.Checkpoint) []string {
	switch {
	case c.GetNumber() == 0:
		return []string{"steps", tx.ID} // The checkpoint has not been reached.
	case c.GetState() == rejected && trusted != nil && trusted.GetNumber() < c.GetNumber():
		return tx.tryRewind(decimal(trusted.GetNumber()))
	}
	return []string{"checkpoint", "show", tx.ID, decimal(c.GetNumber())}
}

func (tx *Tx) tryRewind(checkpoint string) []string {
	return []string{"rewind", tx.ID, checkpoint, "--dry-run"}
}

func (tx *Tx) afterFailure() (reason string, next []string) {
	failure := tx.Outcome(tx.record.GetEndSequence()).GetError()
	if since := effectsSince.FindStringSubmatch(failure.GetMessage()); since != nil && failure.GetCode() == "effects" {
		return "it has failed, since it asked for a rewind with no choice for an effect; a resume would fail the same way",
			tx.tryRewind(since[1])
	}
	return "it has failed; fix the cause, then let it go on", []string{"resume", tx.ID}
}

func (tx *Tx) afterPark(park *pb.Park) []string {
	switch reason := park.GetReason(); {
	case reason == pb.ParkReason_PARK_REASON_BUDGET:
		return []string{"budget", tx.ID}
	case park.GetUnreachedStepId() != "":
		return []string{"steps", tx.ID, park.GetUnreachedStepId()}
	case reason == pb.ParkReason_PARK_REASON_MISMATCH && park.GetStepId() != "":
		return []string{"steps", tx.ID, park.GetStepId()}
	case tx.parkedForMissing():
		return tx.tryRewind(decimal(tx.record.GetSnapshotCheckpoint()))
	case reason == pb.ParkReason_PARK_REASON_REWIND && park.GetStepId() != "":
		return tx.tryRewind(decimal(tx.step(park.GetStepId()).GetCheckpoint()))
	case reason == pb.ParkReason_PARK_REASON_PAUSED || reason == pb.ParkReason_PARK_REASON_RESTORED ||
		reason == pb.ParkReason_PARK_REASON_ENVIRONMENT:
		return []string{"resume", tx.ID}
	}
	return []string{"history", tx.ID}
}
