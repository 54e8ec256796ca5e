package simulation

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	webhookFails = "fault: the webhook fails"
	toldAgain    = "a notification is delivered again"
)

func init() {
	register(feature{
		operations: []operation{{"notifications are sent", 40, func(w *world) bool {
			w.notify()
			return true
		}}},
		witness: witnessOutbox,
		caughtUp: func(w *world, l *life) {
			for sequence, n := range table[outbox](l.parts) {
				if !n.delivered && !n.retry.After(w.now) {
					w.fail(notified, "it has not heard of event %d of workflow %q", sequence, l.id)
				}
			}
		},
		expects: []string{webhookFails, toldAgain},
	})
}

// A notice is the model of what the webhook should hear of one event.
type notice struct {
	id        string
	delivered bool
	// retry is when it is next tried, after a failure.
	retry time.Time
}

type (
	// An outbox holds a workflow's notices, by their event.
	outbox map[uint64]*notice
	// noticeIDs holds every ID that the webhook has seen.
	noticeIDs map[string]*notice
	// posts are the calls of the webhook that the model has yet to see.
	posts []post
	post  struct {
		*workflow.Notification
		taken bool
	}
)

// webhook runs on a goroutine of the engine, so it leaves the judging to [world.notify].
func (w *world) webhook(_ context.Context, n *workflow.Notification) error {
	p, all := post{n, !w.fault(200)}, part[posts](w.parts)
	*all = append(*all, p)
	if !p.taken {
		return errInjected
	}
	return nil
}

// notify runs one round of the outbox, and returns when the next is due.
func (w *world) notify() (next time.Time) {
	w.note("the outbox is served")
	if w.perform("", func() { next = w.engine.Notify(w.ctx) }).crashed {
		w.audit()
	}
	all, ids := part[posts](w.parts), table[noticeIDs](w.parts)
	for _, p := range *all {
		l := w.lives[p.Workflow.GetWorkflowId()]
		n := table[outbox](l.parts)[p.Event.Sequence]
		if n == nil || !proto.Equal(l.changes[p.Event.Sequence-1], p.Event.Change) {
			w.fail(notified, "it hears of %v, which is no news of workflow %q", p.Event.Change, l.id)
		}
		n.id = cmp.Or(n.id, p.ID)
		if n.id != p.ID || cmp.Or(ids[p.ID], n) != n {
			w.fail(notified, "the ID %s has changed, or belongs to another notification", p.ID)
		}
		if !p.taken {
			w.suffer(webhookFails)
		} else if n.delivered {
			w.saw(toldAgain)
		}
		ids[p.ID], n.delivered = n, n.delivered || p.taken
	}
	*all = nil
	return next
}

func witnessOutbox(_ *world, l *life, e txn.Event) {
	c, box := e.Change, table[outbox](l.parts)
	if c.GetStepWaiting().GetApproval() != nil || c.GetWorkflowParked() != nil || c.GetWorkflowEnded() != nil ||
		c.GetLateOutcome().GetExtraEffect() {
		box[e.Sequence] = &notice{}
	} else if tried := c.GetErrandTried(); tried.GetRetryTime() != nil {
		box[l.changes[tried.GetErrandSequence()-1].GetErrandQueued().GetNotify()].retry = tried.GetRetryTime().AsTime()
	}
}
