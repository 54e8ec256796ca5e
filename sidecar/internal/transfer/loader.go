package transfer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A loader writes logs from a file's records into a store. An import, a restore and a move
// all use it.
//
// It works in two phases. First it stages the records, under a head which says that the log
// has no events. Then it verifies them, and publishes the log by moving the head. So a crash
// leaves nothing that counts, and a write through another sidecar meanwhile is a conflict.
type loader struct {
	store journal.Store
	// admit, if set, is called between the two phases, and can refuse the log.
	admit func() error
	// arrive, if set, is the rule that takes in a workflow. What it decides is in the commit
	// that publishes the workflow, so no agent can take the workflow up before it.
	arrive func(*workflow.Tx)
}

// load reads the rest of the log that begin opens. It returns the transaction that it
// published, or nil if the store has this history already.
func (l loader) load(ctx context.Context, begin *pb.LogBegin, next Records) (txn.Tx, error) {
	head, err := headOf(begin)
	if err != nil {
		return nil, err
	}
	id := logs.ID(begin)
	current, err := l.store.Head(ctx, id)
	if err != nil {
		return nil, logs.Explain(id, err)
	}
	if current.Sequence != 0 {
		return nil, logs.Explain(id, l.checkSameHistory(ctx, id, current, head))
	}
	if err := l.store.Room(); err != nil {
		return nil, logs.Explain(id, err)
	}

	var tx txn.Tx
	staged, err := l.stage(ctx, id, current, head.Sequence, next)
	if err == nil && l.admit != nil {
		err = l.admit()
	}
	if err == nil {
		tx, err = l.publish(ctx, id, staged, head)
	}
	if err == nil {
		return tx, nil
	}
	// If this fails too, what is left is never read, and the engine collects it.
	discard := &journal.Append{Log: id, Expect: staged, Drop: true, Writes: []journal.Write{logs.Unmark(id)}}
	_ = l.store.Append(context.WithoutCancel(ctx), discard)
	if errors.Is(err, journal.ErrDamaged) {
		return nil, badFile("%s: %s", logs.Subject(id).Name, logs.DamageIn(err))
	}
	return nil, logs.Explain(id, err)
}

// headOf checks the record that begins a log, and returns the head that the log must come to.
func headOf(begin *pb.LogBegin) (journal.Head, error) {
	name := begin.GetWorkflowId() + begin.GetNamespace()
	if limit.ID("", name, limit.WorkflowID) != nil || begin.GetSequence() == 0 || len(begin.GetHeadHash()) != len(journal.Hash{}) {
		return journal.Head{}, badFile("a log does not start with its name and head")
	}
	if !bytes.Equal(begin.GetNameHash(), nameHash(begin)) || begin.GetWorkflowId() != "" && begin.GetNamespace() != "" {
		return journal.Head{}, badFile("the name or the head of %q was changed", name)
	}
	return journal.Head{Sequence: begin.GetSequence(), Hash: journal.Hash(begin.GetHeadHash())}, nil
}

// checkSameHistory refuses unless the stored log is the file's, or a continuation of it.
func (l loader) checkSameHistory(ctx context.Context, id string, stored, file journal.Head) error {
	if stored.Sequence >= file.Sequence {
		event, err := journal.ReadEvent(ctx, l.store, id, file.Sequence)
		if err != nil || event.Head() == file {
			return err
		}
	}
	return refusal.New(pb.Reason_REASON_CONFLICT, "%s exists here with another history; delete it first", logs.Subject(id).Name)
}

// stage stores a log's records up to its last event. It returns the head that it has left,
// even with an error.
func (l loader) stage(ctx context.Context, id string, head journal.Head, events uint64, next Records) (journal.Head, error) {
	a, size := journal.NewAppend(id, head), 0
	for sequence := uint64(0); sequence < events; {
		r, err := next.required()
		if err != nil {
			return head, err
		}
		switch kind := r.GetKind().(type) {
		case *pb.Record_Chunk:
			err = a.AddPiece(journal.Piece{Chunk: kind.Chunk})
		case *pb.Record_Root:
			err = addRoot(a, kind.Root)
		case *pb.Record_Event:
			sequence++
			payload := append([]byte(kind.Event.GetJson()), kind.Event.GetData()...)
			err = a.AddChained(sequence, kind.Event.GetChained(), payload)
		default:
			err = fmt.Errorf("%w: it has %d of its %d events", journal.ErrDamaged, sequence, events)
		}
		if err != nil {
			return head, err
		}
		size += proto.Size(r)
		if size < limit.BlobPart && sequence < events {
			continue
		}
		logs.Mark(a, rand.Reader, l.store.Now(), nil)
		if err := l.store.Append(ctx, a); err != nil {
			return head, err
		}
		head = a.Head
		a, size = journal.NewAppend(id, head), 0
	}
	return head, nil
}

func addRoot(a *journal.Append, root *pb.ValueRoot) error {
	if len(root.GetSha256()) != len(journal.Hash{}) || len(root.GetChunk()) != len(journal.Hash{}) {
		return badFile("the root of a value is malformed")
	}
	return a.AddPiece(journal.Piece{Root: &journal.Root{
		Value:  journal.Ref{Type: byte(root.GetKind()), SHA256: journal.Hash(root.GetSha256()), Size: root.GetSize()},
		Height: byte(root.GetHeight()),
		Chunk:  journal.Hash(root.GetChunk()),
	}})
}

// publish verifies the staged records, and makes them the log, with all that is derived from them.
func (l loader) publish(ctx context.Context, id string, staged, head journal.Head) (txn.Tx, error) {
	reader := journal.Reader(l.store)
	if shared := l.store.Sharing(); shared != nil { // Another sidecar could replace what is staged.
		reader = shared.At(id, staged)
	}
	tx, err := logs.Rebuild(ctx, l.store, reader, id, head)
	if err := cmp.Or(err, logs.Coherent(tx)); err != nil {
		return nil, err
	}
	if w, ok := tx.(*workflow.Tx); ok && l.arrive != nil {
		l.arrive(w)
	}
	if err := tx.Base().Err(); err != nil {
		return nil, err
	}

	a := journal.NewAppend(id, staged)
	a.Head = head
	if err := logs.AddEvents(ctx, a, l.store, tx.Base().Events); err != nil {
		return nil, err
	}
	var indexKeys []string
	for _, w := range tx.Writes() {
		if w.Delete { // The store has nothing of this log yet.
			continue
		}
		a.Writes = append(a.Writes, logs.WriteOf(w))
		if w.Index {
			indexKeys = append(indexKeys, w.Key)
		}
	}
	taken, err := l.store.Has(ctx, "", journal.Index, indexKeys)
	if err != nil {
		return nil, err
	}
	if slices.Contains(taken, true) {
		return nil, refusal.New(pb.Reason_REASON_CONFLICT, "the approvals of workflow %q are here already, under another ID", id)
	}
	a.Writes = append(a.Writes, logs.Unmark(id))
	return tx, l.store.Append(ctx, a)
}
