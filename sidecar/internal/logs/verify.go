package logs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A Check looks for damage in one log of a store, which it reads through r. The log's Key
// is empty if the index did not lead to it.
type Check func(ctx context.Context, store journal.Store, r journal.Reader, log Listed) (*pb.VerifyResponse, error)

// CheckAll checks each log whose name starts with prefix. Damage is a finding, not an error.
func CheckAll(ctx context.Context, store journal.Store, r journal.Reader, prefix string, check Check) iter.Seq2[*pb.VerifyResponse, error] {
	return func(yield func(*pb.VerifyResponse, error) bool) {
		for log, err := range List(ctx, r) {
			finding := &pb.VerifyResponse{}
			if err == nil {
				if !strings.HasPrefix(Name(log.ID), prefix) {
					continue
				}
				finding, err = check(ctx, store, r, log)
			}
			if !yield(Finding(finding, err)) {
				return
			}
		}
	}
}

// Finding takes what a [Check] returns. It moves damage into the finding, and explains any other error.
func Finding(finding *pb.VerifyResponse, err error) (*pb.VerifyResponse, error) {
	if errors.Is(err, journal.ErrDamaged) {
		finding.Damage = DamageIn(err)
		return finding, nil
	}
	return finding, Explain(finding.GetWorkflowId(), err)
}

// DamageIn returns what an error says besides that the journal is damaged.
func DamageIn(err error) string {
	return strings.ToValidUTF8(strings.Replace(err.Error(), journal.ErrDamaged.Error()+": ", "", 1), "\uFFFD")
}

// Verify is a [Check] of a log's history, and of the entries and index keys derived from it.
func Verify(ctx context.Context, store journal.Store, r journal.Reader, log Listed) (*pb.VerifyResponse, error) {
	finding, tx, err := VerifyHistory(ctx, store, r, log)
	if err != nil {
		return finding, err
	}
	return finding, cmp.Or(compareDerived(ctx, r, log.ID, tx.Writes()), tx.Exists())
}

// VerifyHistory checks a log's events and values. It returns a transaction that has folded them.
func VerifyHistory(ctx context.Context, store journal.Store, r journal.Reader, log Listed) (*pb.VerifyResponse, txn.Tx, error) {
	finding := &pb.VerifyResponse{WorkflowId: log.ID}
	if name, ok := memory.NamespaceOf(log.ID); ok {
		finding = &pb.VerifyResponse{Namespace: name}
	}
	head, err := r.Head(ctx, log.ID)
	if err != nil {
		return finding, nil, err
	}
	finding.Sequence, finding.HeadHash = head.Sequence, head.Hash[:]
	tx, err := Rebuild(ctx, store, r, log.ID, head)
	if err != nil {
		finding.DamagedSequence = tx.Sequence() + 1
		return finding, tx, err
	}
	setsKey := func(w txn.Write) bool { return w.Index && !w.Delete && w.Key == log.Key }
	if log.Key != "" && !slices.ContainsFunc(tx.Writes(), setsKey) {
		return finding, tx, disagrees("index key", log.Key)
	}
	return finding, tx, nil
}

// Rebuild checks a history with its values, and folds it. After an error the transaction
// has folded the events before the damaged one.
func Rebuild(ctx context.Context, store journal.Store, r journal.Reader, id string, head journal.Head) (txn.Tx, error) {
	src := NewSource(ctx, store, r, id)
	empty := txn.NoEntries{Source: &src}
	kind := Kinds.Of(id)
	state, _ := kind.Load(id, empty, nil) // With no entries there is nothing that could fail.
	tx := kind.Begin(state, empty, store.Now(), txn.SidecarActor)

	checked := map[journal.Ref]bool{}
	return tx, journal.Verify(ctx, r, id, head, func(record *journal.Event) error {
		event, err := decodeEvent(record)
		if event.Change.GetSnapshotTaken() != nil {
			err = src.checkSnapshot(record.Payload, checked)
		}
		if err == nil {
			err = fold(tx, event)
		}
		return errors.Join(err, ctx.Err())
	})
}

// fold applies an event. An import can hold an event that no sidecar would have written at
// that point, and the rules may panic on it.
func fold(tx txn.Tx, event txn.Event) (err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("%w: event %d does not follow from those before it", journal.ErrDamaged, event.Sequence)
		}
	}()
	tx.Apply(event)
	return nil
}

// Coherent refuses a rebuilt history whose hashes hold but whose events make no sense.
func Coherent(tx txn.Tx) error {
	if tx.Base().Err() != nil || !tx.Founded() {
		return fmt.Errorf("%w: its events do not make up its history", journal.ErrDamaged)
	}
	return nil
}

func disagrees(what, key string) error {
	return fmt.Errorf("%w: %s %q disagrees with the history", journal.ErrDamaged, what, key)
}

// compareDerived checks that the store has the entries and index keys that a rebuild gave.
func compareDerived(ctx context.Context, r journal.Reader, id string, rebuilt []txn.Write) error {
	entries := map[string][]byte{}
	for _, w := range rebuilt {
		if w.Index {
			if err := compareIndexKey(ctx, r, w); err != nil {
				return err
			}
		} else if !w.Delete {
			entries[w.Key] = w.Value
		}
	}
	for pair, err := range r.Scan(ctx, journal.Range{Log: id, Space: journal.Entries}) {
		if err != nil {
			return err
		}
		if want, ok := entries[pair.Key]; !ok || !bytes.Equal(pair.Value, want) {
			return disagrees("entry", pair.Key)
		}
		delete(entries, pair.Key)
	}
	if len(entries) > 0 {
		return disagrees("entry", slices.Min(slices.Collect(maps.Keys(entries))))
	}
	return nil
}

func compareIndexKey(ctx context.Context, r journal.Reader, want txn.Write) error {
	value, err := r.Get(ctx, "", journal.Index, want.Key)
	absent := errors.Is(err, journal.ErrNotFound)
	if err != nil && !absent {
		return err
	}
	if absent != want.Delete || !bytes.Equal(value, want.Value) {
		return disagrees("index key", want.Key)
	}
	return nil
}
