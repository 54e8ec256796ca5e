package engine

import (
	"context"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// An Observer sees what an engine does, and changes none of it. Its zero value sees nothing.
type Observer struct {
	// Decided gets each decision once it is durable. It is called in the workflow's
	// turn, so in order, and must not wait.
	Decided func(Decision)
	// Refused gets the error of each command that took a turn and failed.
	Refused func(error)
	// Counts and Traces ask for the parts of a Decision that take work to fill in.
	Counts, Traces bool
}

// A Decision is a durable change to one workflow or namespace.
type Decision struct {
	// Tx has its events and the state that they left. It is good only during the call.
	Tx *workflow.Tx
	// Before, for Counts, is the workflow as it was, or nil if it has been imported.
	Before *pb.Workflow
	// Commit, for Counts, is how long the store took, or zero after an import.
	Commit time.Duration
	// Record, for Traces, is the workflow's record as it was, or nil if it is new.
	Record *storedv1.Workflow
	// History, for Traces, reads its events. It too is good only during the call.
	History workflow.Source
}

// appendDecision makes a decision durable and shows it to the observer.
func (e *Engine) appendDecision(ctx context.Context, t *turn, appends []*journal.Append) error {
	if e.observer.Decided == nil || len(t.tx.Events) == 0 && !t.tx.Dropped() {
		return e.store.Append(ctx, appends...)
	}
	d, start := Decision{Tx: t.tx, Before: t.before}, time.Time{}
	if e.observer.Traces {
		t.ctx = context.WithoutCancel(ctx) // the observer reads through it, even if the caller has gone
		d.Record, d.History = t.storedRecord(), t
	}
	if e.observer.Counts {
		start = time.Now()
	}
	if err := e.store.Append(ctx, appends...); err != nil {
		return err
	}
	t.reader = e.store // the head that its reads were held to has gone
	if e.observer.Counts {
		d.Commit = time.Since(start)
	}
	e.observe(d)
	return nil
}

// observe keeps a fault in the observer from ending the sidecar.
func (e *Engine) observe(d Decision) {
	defer func() {
		if recover() != nil {
			e.log.Error("telemetry has missed a change", "workflow", d.Tx.ID, "stack", string(debug.Stack()))
		}
	}()
	e.observer.Decided(d)
}

// storedRecord gives what it can read, since no decision may fail for the sake of a trace.
func (t *turn) storedRecord() *storedv1.Workflow {
	record := &storedv1.Workflow{}
	if b, err := t.Entry(workflow.RecordKey); b == nil || err != nil || proto.Unmarshal(b, record) != nil {
		return nil
	}
	return record
}

// appendImport makes a workflow from elsewhere durable. The observer hears of no
// event, as they all happened there.
func (e *Engine) appendImport(ctx context.Context, tx *workflow.Tx, a *journal.Append) error {
	err := e.store.Append(ctx, a)
	if err == nil && e.observer.Decided != nil {
		e.observe(Decision{Tx: tx})
	}
	return err
}
