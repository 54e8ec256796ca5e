package workflow

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// maxPassedOver bounds the search for a checkpoint that can be trusted.
const maxPassedOver = 1000

// chain yields the checkpoints that are not set aside, newest first. It yields those of one loop, or
// all of them if loopID is empty. For a checkpoint whose entry is damaged it yields the number and
// nil. That entry's link is lost, so the search goes on by counting down.
func (tx *Tx) chain(loopID string) iter.Seq2[uint32, *storedv1.Checkpoint] {
	return func(yield func(uint32, *storedv1.Checkpoint) bool) {
		n, previous := tx.record.GetCheckpoint(), (*storedv1.Checkpoint).GetPrevious
		if loopID != "" {
			n, previous = tx.head(loopPrefix+loopID), (*storedv1.Checkpoint).GetPreviousOfLoop
		}
		for linked := true; n != 0 && tx.Err() == nil; {
			switch c, absent := tx.tryCheckpoint(n); {
			case c == nil && (linked || !absent):
				if !yield(n, nil) {
					return
				}
				n, linked = n-1, false
			case absent || c.GetSetAside() || loopID != "" && c.GetSaved().GetTurn().GetLoopId() != loopID:
				n--
			case !yield(n, c):
				return
			default:
				n, linked = min(previous(c), n-1), true
			}
		}
	}
}

// tryCheckpoint returns a checkpoint's entry, or nil if that is absent or damaged.
func (tx *Tx) tryCheckpoint(n uint32) (_ *storedv1.Checkpoint, absent bool) {
	b, err := tx.TryGet(checkpointKey(n))
	tx.damage(err)
	if err != nil || proto.Unmarshal(b, &storedv1.Checkpoint{}) != nil {
		return nil, false
	}
	c := tx.checkpoint(n)
	if numberOf(c) != n {
		return nil, c == nil
	}
	return c, c == nil
}

// listed describes a checkpoint with its evidence, or with the damage to its entry.
func (tx *Tx) listed(n uint32) *pb.Checkpoint {
	if c, _ := tx.tryCheckpoint(n); c != nil {
		return tx.withEvidence(c)
	}
	return tx.examine(n, nil)
}

// damage returns the description of an error that means damage. Any other error fails the
// transaction.
func (tx *Tx) damage(err error) string {
	if err != nil && tx.Source.IsDamage(err) {
		return strings.ToValidUTF8(err.Error(), "\uFFFD")
	}
	tx.Fail(err)
	return ""
}

// firstDamage reads the payloads of events, and describes the first that is damaged.
func (tx *Tx) firstDamage(sequences ...uint64) string {
	for _, sequence := range sequences {
		if sequence == 0 || sequence > tx.Stored {
			continue
		}
		if damage := tx.damage(tx.Source.Check(sequence)); damage != "" {
			return damage
		}
	}
	return ""
}

// examine describes a checkpoint that chain has yielded, with any damage to what
// a resume would read of it.
func (tx *Tx) examine(n uint32, c *storedv1.Checkpoint) *pb.Checkpoint {
	if c == nil {
		return &pb.Checkpoint{Number: n, Damage: "its entry cannot be read"}
	}
	payloads := append([]uint64{c.GetSequence(), c.GetEvidenceSequence(), c.GetAuditSequence()}, c.GetNoteSequences()...)
	for i := range c.GetSnapshots() {
		payloads = append(payloads, c.GetSequence()+1+uint64(i))
	}
	summary := tx.checkpointSummary(c)
	summary.Damage = tx.firstDamage(payloads...)
	return summary
}

// checkUndamaged refuses a checkpoint that is damaged.
func (tx *Tx) checkUndamaged(c *storedv1.Checkpoint) error {
	if damage := tx.examine(numberOf(c), c).GetDamage(); damage != "" {
		return refusal.New(pb.Reason_REASON_DAMAGED, "checkpoint %d of workflow %q cannot be used: %s; choose an earlier one from: %s",
			numberOf(c), tx.ID, damage, command("checkpoint", "list", tx.ID))
	}
	return nil
}

// newest returns the newest checkpoint of a chain that is undamaged and satisfies willDo. It also
// returns the newer ones that it has passed over.
func (tx *Tx) newest(loopID string, willDo func(*storedv1.Checkpoint) bool) (_ *storedv1.Checkpoint, skipped []*pb.Checkpoint) {
	for n, c := range tx.chain(loopID) {
		if len(skipped) == maxPassedOver {
			break
		}
		if c != nil && !willDo(c) {
			skipped = append(skipped, tx.checkpointSummary(c))
		} else if summary := tx.examine(n, c); summary.GetDamage() != "" {
			skipped = append(skipped, summary)
		} else {
			return c, skipped
		}
	}
	return nil, skipped
}

// LoadCheckpoint returns a state to go on from.
func (tx *Tx) LoadCheckpoint(req *pb.LoadCheckpointRequest) (*pb.LoadCheckpointResponse, error) {
	if err := cmp.Or(tx.Exists(), tx.checkForkComplete(), tx.checkRequestIDs(req.GetIfRequestIds())); err != nil {
		return nil, err
	}
	var c *storedv1.Checkpoint
	var skipped []*pb.Checkpoint
	var err error
	switch {
	case req.GetCheckpoint() != "":
		c, err = tx.findCheckpoint(req.GetCheckpoint())
		if err == nil {
			err = tx.checkUndamaged(c)
		}
	case req.GetLoopId() != "":
		// A loop takes even a stale checkpoint, since the time must not change what a replay does.
		c, skipped = tx.newest(req.GetLoopId(), func(*storedv1.Checkpoint) bool { return true })
	case tx.record.GetRestoring(): // The state has been rewound, but the files have not.
		err = tx.checkRestored()
	default:
		c, skipped = tx.newest("", func(c *storedv1.Checkpoint) bool { return !inDoubt(tx.trust(c)) })
		if c == nil {
			err = tx.nothingToLoad(skipped)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, c := range skipped {
		c.Snapshots, c.MissingEvidence = nil, nil
	}
	resp := &pb.LoadCheckpointResponse{Skipped: skipped[:min(len(skipped), maxListedSteps)], UncertainSteps: tx.uncertainSteps()}
	if c != nil {
		resp.Checkpoint, resp.Notes = tx.withEvidence(c), tx.notes(c)
		resp.RequestId = c.GetSaved().GetRequestId()
		resp.ResumedFrom = tx.snapshotSkipped(req.GetLoopId(), numberOf(c))
		tx.Source.Reserve(proto.Size(resp))
		resp.State = tx.Outcome(c.GetSequence()).GetResult()
	}
	return resp, nil
}

// snapshotSkipped returns the checkpoint whose environments the workflow resumes from,
// if a loop that goes on from checkpoint n leaves it out of the replay.
func (tx *Tx) snapshotSkipped(loopID string, n uint32) *pb.Checkpoint {
	r := tx.record
	m := r.GetSnapshotCheckpoint()
	if loopID == "" || m == 0 || m >= n || m == r.GetExcusedCheckpoint() || r.GetRestoring() {
		return nil
	}
	if c, _ := tx.tryCheckpoint(m); strings.HasPrefix(c.GetSaved().GetClaim().GetStepId(), loopID+"/") {
		return tx.checkpointSummary(c)
	}
	return nil
}

// snapshotEnclosed returns the checkpoint whose environments the workflow resumes from,
// if it is inside a step that has its outcome, and so is left out of the replay.
func (tx *Tx) snapshotEnclosed() *storedv1.Checkpoint {
	r := tx.record
	n := r.GetSnapshotCheckpoint()
	if n == 0 || n == r.GetExcusedCheckpoint() || r.GetRestoring() {
		return nil
	}
	c, _ := tx.tryCheckpoint(n)
	hasOutcome := func(id string) bool { return isPlain(tx.step(id)) && isRecorded(tx.step(id)) }
	if parent := c.GetSaved().GetClaim().GetParentStepId(); parent != "" && anyScope(parent+"/", hasOutcome) {
		return c
	}
	return nil
}

// nothingToLoad refuses a load that found no checkpoint to trust. It uses NOT_FOUND only if there is
// no checkpoint at all, since a caller then starts the job afresh.
func (tx *Tx) nothingToLoad(skipped []*pb.Checkpoint) error {
	if len(skipped) == 0 {
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q has no checkpoint; save one with: %s --state FILE",
			tx.ID, command("checkpoint", "save", tx.ID))
	}
	reason := pb.Reason_REASON_WRONG_STATE
	if !slices.ContainsFunc(skipped, func(c *pb.Checkpoint) bool { return c.GetDamage() == "" }) {
		reason = pb.Reason_REASON_DAMAGED
	}
	return refusal.New(reason, "workflow %q has no checkpoint that can be trusted: the newest, %d, is %s; see them with: %s",
		tx.ID, skipped[0].GetNumber(), condition(skipped[0]), command("checkpoint", "list", tx.ID))
}

func condition(c *pb.Checkpoint) string {
	if c.GetDamage() != "" {
		return fmt.Sprintf("damaged (%s)", c.GetDamage())
	}
	return trustName(c.GetState())
}

func (tx *Tx) uncertainSteps() (steps []*pb.Step) {
	if tx.record.GetUncertainSteps() == 0 {
		return nil
	}
	for _, id := range tx.openSteps() {
		if tx.step(id).GetState() == uncertain && len(steps) < maxListedSteps {
			steps = append(steps, tx.stepSummary(id))
		}
	}
	return steps
}

// Checkpoints yields the checkpoints' numbers, newest first. It starts at from, unless that is 0.
// Each number comes with its description, or with nil if the request's filters leave it out.
func (tx *Tx) Checkpoints(req *pb.ListCheckpointsRequest, from uint32) iter.Seq2[uint32, *pb.Checkpoint] {
	return func(yield func(uint32, *pb.Checkpoint) bool) {
		for key, err := range tx.Source.Keys(checkpointPrefix, checkpointKey(cmp.Or(from, tx.record.GetLastCheckpoint()))) {
			tx.Fail(err)
			if err != nil {
				return
			}
			n, _ := txn.SplitNumber(key[len(checkpointPrefix):])
			var listed *pb.Checkpoint
			c, _ := tx.tryCheckpoint(uint32(^n))
			if c == nil || (req.GetIncludeSetAside() || !c.GetSetAside()) &&
				strings.HasPrefix(c.GetSaved().GetName(), req.GetNamePrefix()) {
				listed = tx.listed(uint32(^n))
			}
			if !yield(uint32(^n), listed) {
				return
			}
		}
	}
}
