package engine

import (
	"context"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// commit makes a decision durable. If there is nothing to write, it checks that the decision
// was made on the newest state.
func (t *transaction) commit() error {
	decision := t.tx.Base()
	if err := decision.Err(); err != nil {
		return err
	}
	if !decision.Changed() && t.upload == nil && !t.collect {
		return t.confirm()
	}
	var appends []*journal.Append
	for part := t; part != nil; part = part.joined {
		a, err := part.buildAppend()
		if err != nil {
			return err
		}
		appends = append(appends, a)
	}
	return t.append(appends)
}

// append makes a decision durable. The first append is that of the transaction's own log.
func (t *transaction) append(appends []*journal.Append) error {
	t.log.appending.Store(true)
	defer t.log.appending.Store(false)
	if err := t.appendObserved(appends); err != nil {
		return err
	}
	t.log.tip = journal.Tip{Head: appends[0].Head, LeaseExpiry: appends[0].LeaseExpiry}
	return nil
}

// buildAppend returns what a decision writes to its own log.
func (t *transaction) buildAppend() (*journal.Append, error) {
	a := journal.NewAppend(t.ID, t.log.tip.Head)
	t.setLeaseRecord(a)
	if err := t.updateMark(a); err != nil {
		return nil, err
	}

	chunks := journal.Reader(t.engine.store)
	if a.Expect == (journal.Head{}) {
		chunks = emptyLog{chunks}
	}
	if t.upload != nil {
		if err := a.AddChunks(t.Context, chunks, t.upload); err != nil {
			return nil, err
		}
	}
	return a, t.addDecision(a, chunks)
}

// addDecision adds the decision's events to an append, with the writes that follow from them.
// chunks tells which chunks the log has already.
func (t *transaction) addDecision(a *journal.Append, chunks journal.Reader) error {
	decision := t.tx.Base()
	if err := decision.Err(); err != nil {
		return logs.Explain(t.ID, err)
	}
	if !decision.Changed() {
		return nil
	}
	if err := t.AdmitSnapshots(decision.Events); err != nil {
		return err
	}
	if err := t.addStaged(a, chunks); err != nil {
		return err
	}
	if err := logs.AddEvents(t.Context, a, chunks, decision.Events); err != nil {
		return err
	}
	for _, w := range t.tx.Writes() {
		a.Writes = append(a.Writes, logs.WriteOf(w))
	}
	return nil
}

func (t *transaction) setLeaseRecord(a *journal.Append) {
	a.LeaseSeen = t.log.tip.LeaseExpiry
	a.LeaseExpiry = t.leaseRecord()
}

// updateMark handles the appends after which a log has no events: a deletion, a collection,
// and an upload that comes before its workflow.
func (t *transaction) updateMark(a *journal.Append) error {
	var tombstone workflow.Tombstone
	if tx, ok := t.tx.(*workflow.Tx); ok {
		tombstone = tx.Tombstone
	}
	dropped, eventless := t.tx.Base().Dropped(), a.Head.Sequence == 0
	if dropped || t.collect && eventless {
		a.Drop, a.Head = true, journal.Head{}
	}
	switch {
	case t.collect:
		a.Writes = append(a.Writes, logs.Unmark(t.ID))
	case t.upload != nil && eventless:
		logs.Mark(a, t.engine.random, t.now, tombstone)
	case dropped && len(tombstone) > 0:
		// The ID may have been deleted once before.
		earlier, err := logs.ReadMark(t.Context, t.engine.store, t.ID)
		if err != nil {
			return err
		}
		logs.Mark(a, t.engine.random, t.now, tombstone.After(logs.TombstoneIn(earlier)))
	}
	return nil
}

// confirm is the commit of a decision that has nothing to write but perhaps a lease record.
func (t *transaction) confirm() error {
	e, log := t.engine, t.log
	expiry := t.leaseRecord()
	if !expiry.Equal(log.tip.LeaseExpiry) && !t.skipRenewal() {
		if err := e.store.Renew(t.Context, log.id, log.tip, expiry); err != nil {
			return err
		}
		log.tip.LeaseExpiry = expiry
		return nil
	}
	if e.shared != nil && t.EntryRead() { // That read has checked the head already.
		return nil
	}
	tip, err := e.store.Tip(t.Context, log.id)
	if err == nil && tip.Head != log.tip.Head {
		return journal.ErrConflict
	}
	return err
}

// An emptyLog reads a log that has no head. Any chunk that the store shows there belongs
// to another sidecar's upload, and may be dropped with that upload before the commit.
type emptyLog struct{ journal.Reader }

func (emptyLog) Get(context.Context, string, journal.Space, string) ([]byte, error) {
	return nil, journal.ErrNotFound
}

func (emptyLog) Has(_ context.Context, _ string, _ journal.Space, keys []string) ([]bool, error) {
	return make([]bool, len(keys)), nil
}
