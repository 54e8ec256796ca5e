package engine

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
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Verify checks one workflow or all of them, as of one moment, and sends a
// finding for each. Damage is a finding, not an error.
func (e *Engine) Verify(ctx context.Context, c Caller, req *pb.VerifyRequest, send func(*pb.VerifyResponse) error) error {
	id := req.GetWorkflowId()
	snapshot, release, err := e.longSnapshot(ctx)
	if err != nil {
		return explain(id, err)
	}
	defer release()
	if id != "" {
		finding, err := found(e.verify(ctx, snapshot, id, ""))
		if err != nil {
			return err
		}
		return send(finding)
	}
	for finding, err := range findings(ctx, snapshot, c.Prefix, e.verify) {
		if err != nil {
			return err
		} else if err := send(finding); err != nil {
			return err
		}
	}
	return nil
}

// A listing is a log, and the key of the index that names it.
type listing struct{ id, key string }

// listed yields every workflow and namespace. It goes on after an error.
func listed(ctx context.Context, r journal.Reader) iter.Seq2[listing, error] {
	return func(yield func(listing, error) bool) {
		each := func(prefix string, idOf func(rest string) string) bool {
			for pair, err := range r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: prefix}) {
				if !yield(listing{idOf(strings.TrimPrefix(pair.Key, prefix)), pair.Key}, err) {
					return false
				}
			}
			return true
		}
		for _, state := range states(pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED) {
			if !each(workflow.All.Prefix(state), workflow.PlacedID) {
				return
			}
		}
		each(workflow.NamespacePrefix, workflow.NamespaceID)
	}
}

// A check looks for damage in one log. listedAs is the index key that led to it, if one did.
type check func(ctx context.Context, r journal.Reader, id, listedAs string) (*pb.VerifyResponse, error)

// findings checks the workflows and namespaces that have a prefix.
func findings(ctx context.Context, r journal.Reader, prefix string, check check) iter.Seq2[*pb.VerifyResponse, error] {
	return func(yield func(*pb.VerifyResponse, error) bool) {
		for log, err := range listed(ctx, r) {
			finding := &pb.VerifyResponse{}
			if name, _ := workflow.NamespaceOf(log.id); err != nil {
				err = fmt.Errorf("the list of workflows: %w", err)
			} else if !strings.HasPrefix(name, prefix) {
				continue
			} else {
				finding, err = check(ctx, r, log.id, log.key)
			}
			if !yield(found(finding, err)) {
				return
			}
		}
	}
}

// found makes damage a part of the finding, and explains any other error.
func found(finding *pb.VerifyResponse, err error) (*pb.VerifyResponse, error) {
	if errors.Is(err, journal.ErrDamaged) {
		finding.Damage, err = damageIn(err), nil
	}
	return finding, explain(finding.GetWorkflowId(), err)
}

func damageIn(err error) string {
	return strings.ToValidUTF8(strings.Replace(err.Error(), journal.ErrDamaged.Error()+": ", "", 1), "\uFFFD")
}

// verify checks a workflow's history, then rebuilds what is derived from it and
// compares.
func (e *Engine) verify(ctx context.Context, r journal.Reader, id, listedAs string) (*pb.VerifyResponse, error) {
	finding, tx, err := e.verifyHistory(ctx, r, id, listedAs)
	if err != nil {
		return finding, err
	}
	return finding, cmp.Or(compareDerived(ctx, r, id, tx.Writes()), tx.Exists())
}

func (e *Engine) verifyHistory(ctx context.Context, r journal.Reader, id, listedAs string) (*pb.VerifyResponse, *workflow.Tx, error) {
	finding := &pb.VerifyResponse{WorkflowId: id}
	if name, ok := workflow.NamespaceOf(id); ok {
		finding = &pb.VerifyResponse{Namespace: name}
	}
	head, err := r.Head(ctx, id)
	if err != nil {
		return finding, nil, err
	}
	finding.Sequence, finding.HeadHash = head.Sequence, head.Hash[:]
	tx, err := e.rebuild(ctx, r, id, head)
	if err != nil {
		finding.DamagedSequence = tx.Sequence() + 1
	} else if listedAs != "" && !slices.ContainsFunc(tx.Writes(), func(w workflow.Write) bool { return w.Index && !w.Delete && w.Key == listedAs }) {
		err = disagrees("index key", listedAs)
	}
	return finding, tx, err
}

// rebuild checks a history with its values, and folds it. After an error it has
// folded the events before the damaged one.
func (e *Engine) rebuild(ctx context.Context, r journal.Reader, id string, head journal.Head) (*workflow.Tx, error) {
	src, checked := newSource(ctx, e.store, r, id, sidecar), map[journal.Ref]bool{}
	tx := (&workflow.State{ID: id}).Begin(workflow.NoSource{Source: &src}, e.store.Now(), workflow.SidecarActor)
	return tx, journal.Verify(ctx, r, id, head, func(record *journal.Event) error {
		event, err := decodeEvent(record)
		if event.Change.GetSnapshotTaken() != nil {
			err = src.checkParts(record.Payload, checked)
		}
		if err == nil {
			err = fold(tx, event)
		}
		return errors.Join(err, ctx.Err())
	})
}

// fold survives an event that no sidecar could have written there, as an import may have.
func fold(tx *workflow.Tx, event workflow.Event) (err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("%w: event %d does not follow from those before it", journal.ErrDamaged, event.Sequence)
		}
	}()
	tx.Apply(event)
	return nil
}

func disagrees(what, key string) error {
	return fmt.Errorf("%w: %s %q disagrees with the history", journal.ErrDamaged, what, key)
}

func compareDerived(ctx context.Context, r journal.Reader, id string, rebuilt []workflow.Write) error {
	entries := map[string][]byte{}
	for _, w := range rebuilt {
		if w.Delete && !w.Index {
			continue
		} else if !w.Index {
			entries[w.Key] = w.Value
			continue
		}
		value, err := r.Get(ctx, "", journal.Index, w.Key)
		absent := errors.Is(err, journal.ErrNotFound)
		if err != nil && !absent {
			return err
		} else if absent != w.Delete || !bytes.Equal(value, w.Value) {
			return disagrees("index key", w.Key)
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
