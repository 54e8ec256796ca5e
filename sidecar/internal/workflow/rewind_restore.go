package workflow

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// maxSaved bounds the states that one restore lists. The history has them all.
const maxSaved = 100

func sameEnvironment(s *pb.Snapshot) func(*pb.Snapshot) bool { return named(s.GetEnvironment()) }

func named(environment string) func(*pb.Snapshot) bool {
	return func(s *pb.Snapshot) bool { return s.GetEnvironment() == environment }
}

func (tx *Tx) emitSnapshot(s *pb.Snapshot, taken *pb.SnapshotTaken) {
	taken.Environment = s.GetEnvironment()
	taken.Directory = s.GetDirectory()
	tx.emit(&pb.Change{Kind: &pb.Change_SnapshotTaken{SnapshotTaken: taken}},
		txn.ValuePayload(&pb.Value{Kind: &pb.Value_Blob{Blob: s.GetBlob()}}))
}

func (tx *Tx) applySnapshot(e txn.Event, taken *pb.SnapshotTaken) {
	s := &pb.Snapshot{
		Environment: taken.GetEnvironment(),
		Directory:   taken.GetDirectory(),
		Blob:        &pb.BlobRef{Sha256: e.Payload.SHA256[:], Size: e.Payload.Size},
	}
	if n := taken.GetCheckpoint(); n != 0 {
		tx.changeCheckpoint(n, func(c *storedv1.Checkpoint) { c.Snapshots = append(c.Snapshots, s) })
		tx.record.SnapshotCheckpoint = n
		bases := append(slices.DeleteFunc(tx.bases(), sameEnvironment(s)), s)
		tx.PutMessage(basesKey, &storedv1.Snapshots{Snapshots: bases[max(0, len(bases)-limit.Environments):]})
		return
	}
	tx.changeRestore(taken.GetRestore(), func(r *pb.Restore) { r.Saved = append(r.Saved[:min(len(r.GetSaved()), maxSaved-1)], s) })
}

func (tx *Tx) bases() []*pb.Snapshot {
	bases := &storedv1.Snapshots{}
	tx.GetMessage(basesKey, bases)
	return bases.GetSnapshots()
}

func restoreKey(n uint32) string { return restorePrefix + txn.Number(uint64(n)) }

// restore returns a restore, the newest if n is 0, or nil.
func (tx *Tx) restore(n uint32) *pb.Restore {
	r := &pb.Restore{}
	if !tx.GetMessage(restoreKey(cmp.Or(n, tx.record.GetLastRestore())), r) {
		return nil
	}
	return r
}

func (tx *Tx) changeRestore(n uint32, change func(*pb.Restore)) {
	r := tx.restore(n)
	if r == nil {
		tx.FailDamaged(fmt.Sprintf("the entry of restore %d", n))
		return
	}
	change(r)
	tx.PutMessage(restoreKey(n), r)
}

// pendingRestore returns the restore that must come before any step, or nil.
func (tx *Tx) pendingRestore() *pb.Restore {
	if !tx.record.GetRestoring() {
		return nil
	}
	return tx.restore(0)
}

func (tx *Tx) restoringMessage() string {
	r := tx.pendingRestore()
	if r.GetUndoes() != 0 {
		return fmt.Sprintf("workflow %q has an undo of its files that is not complete; finish it with: %s",
			tx.ID, command("workspace", "restore", tx.ID))
	}
	return fmt.Sprintf("workflow %q has yet to be restored to checkpoint %d; run the code that reaches that checkpoint, or: %s",
		tx.ID, r.GetCheckpoint(), command("workspace", "restore", tx.ID))
}

// checkRestored refuses new work until the environments agree with the journal.
func (tx *Tx) checkRestored() error {
	if tx.record.GetRestoring() {
		return refusal.New(pb.Reason_REASON_RESTORING, "%s", tx.restoringMessage())
	}
	return nil
}

// restoreTo opens the restore of a checkpoint's environments, if it has any. If an earlier restore
// was cut off, the new one takes over the states that it had saved. An undo then goes back to before
// both.
func (tx *Tx) restoreTo(c *storedv1.Checkpoint, cutOff *pb.Restore) {
	if len(c.GetSnapshots()) > 0 {
		tx.openRestore(&pb.Restore{Checkpoint: numberOf(c), Pending: c.GetSnapshots(), Saved: cutOff.GetSaved()}, "")
	}
}

func (tx *Tx) openRestore(r *pb.Restore, requestID string) {
	r.Number = tx.record.GetLastRestore() + 1
	tx.emit(&pb.Change{Kind: &pb.Change_RestoreOpened{RestoreOpened: &pb.RestoreOpened{Restore: r, RequestId: requestID}}}, txn.Payload{})
}

func (tx *Tx) applyRestoreOpened(opened *pb.RestoreOpened) {
	n := opened.GetRestore().GetNumber()
	tx.record.LastRestore = n
	tx.record.Restoring = true
	tx.record.Undoing = opened.GetRestore().GetUndoes() != 0
	if len(opened.GetRestore().GetPending()) == 0 {
		tx.applyRestoreOver()
	}
	tx.PutMessage(restoreKey(n), opened.GetRestore())
	tx.fenceLapsed()
	if opened.GetRequestId() != "" {
		tx.setHead(txn.ServedKey(undoing, opened.GetRequestId()), n)
	}
}

// RecordRestore notes how far a restore is, for the holder of the lease or, if
// that is nil, for a workflow with no owner.
func (tx *Tx) RecordRestore(lease *Lease, req *pb.RecordRestoreRequest) (*pb.RecordRestoreResponse, error) {
	if lease != nil {
		if err := tx.checkAndRenew(*lease); err != nil {
			return nil, err
		}
	} else if err := tx.prepareUnowned(nil); err != nil {
		return nil, err
	}
	n, saved := req.GetRestore(), req.GetSaved()
	environment, r := cmp.Or(saved.GetEnvironment(), req.GetRestored()), tx.restore(n)
	isPending := slices.ContainsFunc(r.GetPending(), named(environment))
	switch {
	case r != nil && !isPending && saved == nil: // This is a resent request.
	case !isPending || tx.pendingRestore().GetNumber() != n:
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"restore %d of workflow %q does not wait for environment %q, so leave that as it is; see: %s",
			n, tx.ID, environment, command("status", tx.ID))
	case saved == nil:
		tx.emit(&pb.Change{Kind: &pb.Change_EnvironmentRestored{EnvironmentRestored: &pb.EnvironmentRestored{Restore: n,
			Environment: environment}}}, txn.Payload{})
		if !tx.Owned() {
			tx.parkIfPaused()
		}
	case lease != nil && tx.forkAwaitsDirectory() && wasTakenIn(r.GetPending(), saved.GetDirectory()):
		tx.park(pb.ParkReason_PARK_REASON_ENVIRONMENT, "",
			"fork %q would change the files in %q, which its original %q works in; "+
				"give it a directory of its own, or let it have that one with: %s",
			tx.ID, saved.GetDirectory(), tx.record.GetCreated().GetOrigin().GetWorkflowId(), command("resume", tx.ID))
		return nil, tx.parkRefusal()
	case !slices.ContainsFunc(r.GetSaved(), func(s *pb.Snapshot) bool { return proto.Equal(s, saved) }):
		tx.emitSnapshot(saved, &pb.SnapshotTaken{Purpose: &pb.SnapshotTaken_Restore{Restore: n}})
	}
	return &pb.RecordRestoreResponse{Restore: tx.restore(n)}, nil
}

// wasTakenIn reports whether any of the snapshots is of a directory.
func wasTakenIn(snapshots []*pb.Snapshot, directory []byte) bool {
	return len(directory) > 0 && slices.ContainsFunc(snapshots, func(s *pb.Snapshot) bool {
		return bytes.Equal(s.GetDirectory(), directory)
	})
}

func (tx *Tx) applyRestored(restored *pb.EnvironmentRestored) {
	tx.changeRestore(restored.GetRestore(), func(r *pb.Restore) {
		r.Pending = slices.DeleteFunc(r.GetPending(), named(restored.GetEnvironment()))
		if len(r.GetPending()) == 0 {
			tx.applyRestoreOver()
		}
	})
}

func (tx *Tx) applyRestoreOver() {
	tx.record.Restoring = false
	tx.record.Undoing = false
	if tx.record.GetPark().GetReason() == pb.ParkReason_PARK_REASON_ENVIRONMENT {
		tx.record.Park, tx.record.Woken = nil, true
	}
}

// forkAwaitsDirectory reports whether the workflow is a fork whose first restore is pending,
// and no operator has yet let it have the original's directories.
func (s *State) forkAwaitsDirectory() bool {
	r := s.record
	return r.GetCreated().GetOrigin() != nil && r.GetRestoring() && r.GetGeneration() == 0 && !r.GetUndoing() &&
		r.GetExcusedCheckpoint() == 0
}

// GetRestore describes a restore.
func (tx *Tx) GetRestore(n uint32) (*pb.GetRestoreResponse, error) {
	if r := tx.restore(n); r != nil {
		return &pb.GetRestoreResponse{Restore: r}, nil
	}
	return nil, refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q has had %d restores; see them in: %s",
		tx.ID, tx.record.GetLastRestore(), command("history", tx.ID))
}

// UndoRestore opens a restore of what an earlier one saved.
func (tx *Tx) UndoRestore(req *pb.UndoRestoreRequest) (*pb.UndoRestoreResponse, error) {
	if n := tx.head(txn.ServedKey(undoing, req.GetRequestId())); n != 0 {
		return &pb.UndoRestoreResponse{Restore: tx.restore(n)}, nil
	}
	if err := tx.prepareUnowned(nil); err != nil {
		return nil, err
	}
	earlier, err := tx.GetRestore(req.GetRestore())
	if err != nil {
		return nil, err
	}
	undo, counts := &pb.Restore{Undoes: earlier.GetRestore().GetNumber()}, map[string]uint32{}
	for _, s := range earlier.GetRestore().GetSaved() {
		counts[s.GetEnvironment()]++
		if counts[s.GetEnvironment()] == cmp.Or(req.GetSaved(), 1) {
			undo.Pending = append(undo.Pending, s)
		}
	}
	givesUp := len(counts) == 0 && tx.pendingRestore().GetNumber() == undo.GetUndoes()
	if len(undo.GetPending()) == 0 && !givesUp {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"restore %d of workflow %q saved no such state, so there is nothing to undo; a restore that changes no file saves none",
			undo.GetUndoes(), tx.ID)
	}
	if r := tx.pendingRestore(); r != nil && r.GetNumber() != undo.GetUndoes() {
		return nil, tx.checkRestored()
	}
	tx.openRestore(undo, req.GetRequestId())
	return &pb.UndoRestoreResponse{Restore: undo}, nil
}

// parkEnvironment parks a workflow whose agent cannot use an environment. If the environment is
// missing, the park names the step of the checkpoint that has its snapshot. Otherwise it names no
// step.
func (tx *Tx) parkEnvironment(fault *pb.EnvironmentFault) {
	const reason = pb.ParkReason_PARK_REASON_ENVIRONMENT
	if r := tx.pendingRestore(); r != nil {
		tx.park(reason, "",
			"workflow %q runs no step until it is restored to checkpoint %d: %s; fix the cause, then: %s; or give the restore up with: %s",
			tx.ID, r.GetCheckpoint(), fault.GetMessage(), command("resume", tx.ID), command("workspace", "undo", tx.ID))
	} else if c := tx.checkpoint(fault.GetCheckpoint()); c != nil {
		tx.park(reason, c.GetSaved().GetClaim().GetStepId(),
			"workflow %q cannot go on: %s; bring it back, and run the steps since again, with: %s; or go on as things are with: %s",
			tx.ID, fault.GetMessage(), command("rewind", tx.ID, decimal(numberOf(c))), command("resume", tx.ID))
	} else {
		tx.park(reason, "", "workflow %q cannot go on: %s; fix the cause, then: %s", tx.ID, fault.GetMessage(), command("resume", tx.ID))
	}
}

func (s *State) parkedForMissing() bool {
	return s.record.GetPark().GetReason() == pb.ParkReason_PARK_REASON_ENVIRONMENT && s.record.GetPark().GetStepId() != ""
}
