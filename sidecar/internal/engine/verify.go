package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Verify checks one workflow or all of them, as of one moment, and sends a
// finding for each. Damage is a finding, not an error.
func (e *Engine) Verify(ctx context.Context, req *pb.VerifyRequest, send func(*pb.VerifyResponse) error) error {
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return explain(req.GetWorkflowId(), err)
	}
	defer snapshot.Close()

	report := func(finding *pb.VerifyResponse, err error) error {
		if errors.Is(err, journal.ErrDamaged) {
			finding.Damage = strings.ToValidUTF8(strings.Replace(err.Error(), journal.ErrDamaged.Error()+": ", "", 1), "\uFFFD")
		} else if err != nil {
			return explain(finding.GetWorkflowId(), err)
		}
		return send(finding)
	}
	if id := req.GetWorkflowId(); id != "" {
		return report(e.verify(ctx, snapshot, id, ""))
	}
	each := func(prefix string, idOf func(rest string) string) error {
		for pair, err := range snapshot.Scan(ctx, journal.Range{Space: journal.Index, Prefix: prefix}) {
			finding := &pb.VerifyResponse{}
			if err != nil {
				err = fmt.Errorf("the list of workflows: %w", err)
			} else {
				finding, err = e.verify(ctx, snapshot, idOf(pair.Key[len(prefix):]), pair.Key)
			}
			if err := report(finding, err); err != nil {
				return err
			}
		}
		return nil
	}
	for _, state := range states(pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED) {
		if err := each(workflow.All.Prefix(state), workflow.PlacedID); err != nil {
			return err
		}
	}
	return each(workflow.NamespacePrefix, workflow.NamespaceID)
}

// verify checks a workflow's history, then rebuilds what is derived from it and
// compares. listedAs is the index key that led to the workflow, if one did.
func (e *Engine) verify(ctx context.Context, r journal.Reader, id, listedAs string) (*pb.VerifyResponse, error) {
	finding := &pb.VerifyResponse{WorkflowId: id}
	if name, ok := workflow.NamespaceOf(id); ok {
		finding = &pb.VerifyResponse{Namespace: name}
	}
	src, checked := newSource(ctx, e.store, r, id, sidecar), map[journal.Ref]bool{}
	head, err := r.Head(ctx, id)
	if err != nil {
		return finding, err
	}
	finding.Sequence, finding.HeadHash = head.Sequence, head.Hash[:]

	tx := (&workflow.State{ID: id}).Begin(workflow.NoSource{}, e.store.Now(), "")
	err = journal.Verify(ctx, r, id, head, func(record *journal.Event) error {
		event, err := decodeEvent(record)
		if event.Change.GetSnapshotTaken() != nil {
			err = src.checkParts(record.Payload, checked)
		}
		if err == nil {
			tx.Apply(event)
		}
		return errors.Join(err, ctx.Err())
	})
	if err != nil {
		finding.DamagedSequence = tx.Sequence() + 1
		return finding, err
	}
	if err := compareDerived(ctx, r, id, tx.Writes(), listedAs); err != nil {
		return finding, err
	}
	return finding, tx.Exists()
}

func compareDerived(ctx context.Context, r journal.Reader, id string, rebuilt []workflow.Write, listedAs string) error {
	disagrees := func(what, key string) error {
		return fmt.Errorf("%w: %s %q disagrees with the history", journal.ErrDamaged, what, key)
	}
	entries, listed := map[string][]byte{}, listedAs == ""
	for _, w := range rebuilt {
		if w.Delete && !w.Index {
			continue
		} else if !w.Index {
			entries[w.Key] = w.Value
			continue
		}
		listed = listed || w.Key == listedAs
		value, err := r.Get(ctx, "", journal.Index, w.Key)
		absent := errors.Is(err, journal.ErrNotFound)
		if err != nil && !absent {
			return err
		} else if absent != w.Delete || !bytes.Equal(value, w.Value) {
			return disagrees("index key", w.Key)
		}
	}
	if !listed {
		return disagrees("index key", listedAs)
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
