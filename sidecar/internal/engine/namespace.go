package engine

import (
	"context"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A namespaceTurn is the turn of the namespace that a workflow's command uses. It is
// kept until the command is over.
//
// Nobody waits for it in a workflow's turn, where a long queue would keep the holder
// from renewing its lease. The command gives that turn up, waits, and is decided
// again. So the two turns cannot deadlock either.
type namespaceTurn struct {
	slot *slot
	held bool
}

// Namespace joins a namespace to this decision.
func (t *turn) Namespace(name string) (*workflow.Tx, error) {
	if err := t.caller.MayUse(name); err != nil {
		return nil, err
	}
	e, n, id := t.engine, t.namespace, workflow.NamespaceID(name)
	if n.slot == nil || n.slot.id != id {
		n.leave(e)
		n.slot = e.acquire(id)
		n.held = n.slot.tryTake()
		if !n.held {
			return nil, journal.ErrConflict
		}
	}
	t.joined = &turn{source: newSource(t.ctx, e.store, e.store, id, sidecar), engine: e, slot: n.slot}
	n.slot.stale.Store(true) // an earlier try may have changed it, and one that only reads is not checked
	err := t.joined.begin(t.now, t.caller)
	return t.joined.tx, explain(id, err)
}

func (n *namespaceTurn) wanted() bool { return n.slot != nil && !n.held }

func (n *namespaceTurn) await(ctx context.Context) error {
	err := n.slot.take(ctx)
	n.held = err == nil
	return err
}

func (n *namespaceTurn) leave(e *Engine) {
	if n.held {
		n.slot.stale.Store(true) // whether or not it was committed
		<-n.slot.turn
	}
	if n.slot != nil {
		e.release(n.slot)
	}
	*n = namespaceTurn{}
}
