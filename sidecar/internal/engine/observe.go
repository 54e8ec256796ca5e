package engine

import (
	"context"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// An Observer sees what an engine does, and changes none of it. Its zero value sees nothing.
type Observer struct {
	// Decided gets each decision once it is durable. It is called under the log's lock, so
	// the decisions of one log come in order. It must not wait.
	Decided func(Decision)
	// Refused gets the error of each command that reached a log and failed.
	Refused func(error)
	// Counts and Traces ask for the parts of a Decision that take work to fill in.
	Counts, Traces bool
}

// A Decision is a durable change to one log. It is valid only during the call that it is passed to.
type Decision struct {
	// Tx has its events and the state that they left. It is nil if the log is no workflow.
	Tx *workflow.Tx
	// Before, for Counts, is the workflow as it was, or nil if it has been imported.
	Before *pb.Workflow
	// Commit, for Counts, is how long the store took, or zero after an import.
	Commit time.Duration
	// Record, for Traces, is the workflow's record as it was, or nil if it is new.
	Record *storedv1.Workflow
	// History, for Traces, reads the workflow's events.
	History txn.Source
}

// appendObserved makes a decision durable and shows it to the observer.
func (t *transaction) appendObserved(appends []*journal.Append) error {
	e, ctx := t.engine, t.Context
	if e.observer.Decided == nil || !t.tx.Base().Changed() {
		return e.store.Append(ctx, appends...)
	}
	tx, _ := t.tx.(*workflow.Tx)
	d := Decision{Tx: tx, Before: t.before}
	if e.observer.Traces && tx != nil {
		t.Context = context.WithoutCancel(ctx) // The observer reads through it, even if the caller has gone.
		d.Record, d.History = t.storedRecord(), t
	}
	start := time.Now()
	if err := e.store.Append(ctx, appends...); err != nil {
		return err
	}
	if e.observer.Counts {
		d.Commit = time.Since(start)
	}
	t.Reader = e.store // The reader that it had works only at the old head.
	e.observe(d)
	return nil
}

// observe keeps a fault in the observer from ending the sidecar.
func (e *Engine) observe(d Decision) {
	defer func() {
		if recover() == nil {
			return
		}
		attrs := []any{"stack", string(debug.Stack())}
		if d.Tx != nil {
			attrs = append([]any{"workflow", d.Tx.ID}, attrs...)
		}
		e.logger.Error("telemetry has missed a change", attrs...)
	}()
	e.observer.Decided(d)
}

// storedRecord returns nil if it cannot read the record, since no decision may fail for the sake of a trace.
func (t *transaction) storedRecord() *storedv1.Workflow {
	record := &storedv1.Workflow{}
	b, err := t.Entry(txn.RecordKey)
	if b == nil || err != nil || proto.Unmarshal(b, record) != nil {
		return nil
	}
	return record
}
