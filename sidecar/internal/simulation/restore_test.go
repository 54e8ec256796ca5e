package simulation

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	heldForRestore = "a step is refused until a restore is complete"
	restoreUndone  = "a restore is undone"
)

var environments = []string{"files", "database"}

func init() {
	register(feature{
		operations: []operation{
			{"an operator restores", 250, func(w *world) bool {
				l := w.lives[pick(w, w.ids...)]
				r := part[restoration](l.parts)
				if len(r.pending) == 0 || !r.undoing && w.chance(70) {
					return false
				}
				req := w.restoring(l)
				req.WorkflowId = l.id
				w.send(message{request: req})
				return true
			}},
			{"an operator undoes a restore", 50, func(w *world) bool {
				l := w.lives[pick(w, w.ids...)]
				restores := slices.Sorted(maps.Keys(table[saves](l.parts)))
				if r := part[restoration](l.parts); len(r.pending) > 0 {
					restores = append(restores, r.number)
				} else if len(restores) == 0 {
					return false
				}
				w.send(message{request: &pb.UndoRestoreRequest{WorkflowId: l.id, Restore: pick(w, restores...), RequestId: w.unique()}})
				return true
			}},
		},
		moves: []move{{"an agent restores", 300, func(w *world, a *agent) bool {
			if len(part[restoration](a.life.parts).pending) == 0 {
				return false
			}
			req := w.restoring(a.life)
			req.Lease = a.lease
			return a.call(w, req, nil)
		}}},
		witness: witnessRestore,
		judge:   judgeRestore,
		expects: []string{heldForRestore, restoreUndone},
	})
}

// A restoration is the model of a workflow's newest restore.
type restoration struct {
	number uint32
	// pending holds the snapshot that each environment has yet to be brought to.
	pending map[string]journal.Hash
	// opened is whether the history has said so.
	opened, undoing bool
	// replaces is the restore that was pending when this one was called for, or 0.
	replaces uint32
}

func (r *restoration) await(snapshots map[string]journal.Hash) {
	r.replaces = 0
	if len(r.pending) > 0 {
		r.replaces = r.number
	}
	r.pending, r.opened, r.undoing = maps.Clone(snapshots), false, false
}

type (
	// saves holds what each restore first found in each environment.
	saves map[uint32]map[string]journal.Hash
	// blobs holds those that each snapshot needs, its own included.
	blobs map[journal.Hash][]*pb.BlobRef
)

// snapshots uploads one of each environment, and leaves out those that a fault prevents.
func (w *world) snapshots(l *life, names ...string) (all []*pb.Snapshot) {
	for _, name := range names {
		file := w.upload(l.id).GetBlob()
		if file == nil {
			continue
		}
		data, err := proto.Marshal(&pb.SnapshotData{Parts: []*pb.BlobRef{file}})
		w.must(protocol, err)
		if blob := w.writeBlob(l.id, data); blob != nil {
			table[blobs](w.parts)[journal.Hash(blob.GetSha256())] = []*pb.BlobRef{blob, file}
			all = append(all, &pb.Snapshot{Environment: name, Blob: blob, Directory: []byte(l.id)})
		}
	}
	return all
}

func (w *world) restoring(l *life) *pb.RecordRestoreRequest {
	r := part[restoration](l.parts)
	name := pick(w, slices.Sorted(maps.Keys(r.pending))...)
	req := &pb.RecordRestoreRequest{Restore: r.number, Stage: &pb.RecordRestoreRequest_Restored{Restored: name}}
	if w.chance(45) {
		for _, s := range w.snapshots(l, name) {
			req.Stage = &pb.RecordRestoreRequest_Saved{Saved: s}
		}
	}
	return req
}

func witnessRestore(w *world, l *life, e txn.Event) {
	r, c := part[restoration](l.parts), e.Change
	_, waited := table[waits](l.parts)[c.GetStepFinished().GetClaim().GetStepId()] // an undo sets no wait aside
	moves := c.GetStepBegan() != nil || c.GetStepWaiting() != nil || c.GetStepFinished() != nil && !waited ||
		c.GetCheckpointSaved() != nil || c.GetExecutionReattached() != nil && r.undoing
	if len(r.pending) > 0 && (moves || c.GetWorkflowEnded().GetState() == pb.WorkflowState_WORKFLOW_STATE_COMPLETED && !r.undoing) {
		w.fail(undone, "workflow %q goes on before it is restored: %v", l.id, c)
	}
	switch kind := c.GetKind().(type) {
	case *pb.Change_SnapshotTaken:
		witnessSnapshot(w, l, kind.SnapshotTaken, e.Payload.SHA256)
	case *pb.Change_RestoreOpened:
		restore, named := kind.RestoreOpened.GetRestore(), map[string]journal.Hash{}
		if o := part[origin](l.parts); o.copying {
			r.await(o.checkpoint(w).snapshots)
		} else if restore.GetUndoes() != 0 {
			r.await(table[saves](l.parts)[restore.GetUndoes()])
			r.undoing = len(r.pending) > 0
			if r.undoing {
				w.saw(restoreUndone)
			} else if r.replaces != restore.GetUndoes() {
				w.fail(undone, "restore %d is given up, and was not pending", restore.GetUndoes())
			}
		} else if saved := table[saves](l.parts)[r.replaces]; saved != nil { // an undo goes back past both
			table[saves](l.parts)[restore.GetNumber()] = maps.Clone(saved)
		}
		for _, s := range restore.GetPending() {
			named[s.GetEnvironment()] = journal.Hash(s.GetBlob().GetSha256())
		}
		if r.opened || !maps.Equal(named, r.pending) {
			w.fail(undone, "workflow %q is to be restored to other snapshots than it should: %v", l.id, restore)
		}
		r.number, r.opened = restore.GetNumber(), true
	case *pb.Change_EnvironmentRestored:
		name := kind.EnvironmentRestored.GetEnvironment()
		if _, ok := r.pending[name]; !ok || kind.EnvironmentRestored.GetRestore() != r.number {
			w.fail(undone, "restore %d is under way, and the history gains %v", r.number, c)
		}
		delete(r.pending, name)
		r.undoing = r.undoing && len(r.pending) > 0
	}
}

func witnessSnapshot(w *world, l *life, taken *pb.SnapshotTaken, snapshot journal.Hash) {
	owned := part[uploads](l.parts) // a fork must have been given them
	for _, blob := range table[blobs](w.parts)[snapshot] {
		if !slices.Contains(*owned, blob) {
			*owned = append(*owned, blob)
		}
	}
	if n := taken.GetRestore(); n != 0 {
		all := table[saves](l.parts)
		if all[n] == nil {
			all[n] = map[string]journal.Hash{}
		}
		if _, ok := all[n][taken.GetEnvironment()]; !ok {
			all[n][taken.GetEnvironment()] = snapshot
		}
		return
	}
	part[checkpoints](l.parts).numbered(taken.GetCheckpoint()).snapshots[taken.GetEnvironment()] = snapshot
	for step, s := range table[timeline](l.parts) {
		if s.running {
			w.fail(resumable, "a snapshot is taken while step %q runs", step)
		}
	}
}

func judgeRestore(w *world, d *delivery) {
	if d.life == nil {
		return
	}
	r := part[restoration](d.life.parts)
	reply, _ := d.reply.(*pb.BeginStepResponse)
	switch refused := reason(d.err) == pb.Reason_REASON_RESTORING; {
	case len(r.pending) == 0 && refused:
		w.fail(undone, "workflow %q has nothing left to restore, and says: %v", d.life.id, d.err)
	case len(r.pending) > 0 && (!r.opened || reply.GetExecute() != nil):
		w.fail(undone, "workflow %q does not wait for its restore", d.life.id)
	case refused && d.lease != "":
		w.saw(heldForRestore)
	}
}
