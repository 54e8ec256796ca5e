package workflow

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// notifyRetry tries a notification for about three days.
var notifyRetry = &pb.RetryPolicy{MaxAttempts: 84, InitialDelay: durationpb.New(time.Second), MaxDelay: durationpb.New(time.Hour)}

// An Errand is an errand that is due, with the event that queued it.
type Errand struct {
	Sequence uint64
	*pb.Errand
}

func (tx *Tx) queueErrand(errand *pb.Errand) {
	tx.emit(&pb.Change{Kind: &pb.Change_ErrandQueued{ErrandQueued: errand}}, txn.Payload{})
}

func errandMembership(sequence uint64, errand *storedv1.Errand) txn.Membership {
	q := errands
	if errand.GetErrand().GetNotify() != 0 {
		q = notifications
	}
	return txn.Membership{Queue: q, Item: txn.Number(errand.GetDueTime()) + txn.Number(sequence)}
}

func (tx *Tx) applyErrandQueued(e txn.Event, errand *pb.Errand) {
	stored := &storedv1.Errand{Errand: errand, DueTime: e.Time.UnixNano()}
	if errand.GetNotify() == 0 {
		// A child must be started before it is canceled, whatever the clock does.
		if tx.record.GetErrands() > 0 {
			stored.DueTime = max(stored.GetDueTime(), tx.record.GetErrandTime())
		}
		tx.record.Errands++
		tx.record.ErrandTime = stored.GetDueTime()
	}
	tx.PutMessage(errandPrefix+txn.Number(e.Sequence), stored)
	tx.Move(txn.Membership{}, errandMembership(e.Sequence, stored))
}

func (tx *Tx) errand(sequence uint64) *storedv1.Errand {
	errand := &storedv1.Errand{}
	if !tx.GetMessage(errandPrefix+txn.Number(sequence), errand) {
		return nil
	}
	return errand
}

// due returns the errand that an item of a queue stands for, or nil if that is not due.
func (tx *Tx) due(item string) *Errand {
	at, rest := txn.SplitNumber(item)
	if at == 0 || int64(at) > tx.Now.UnixNano() {
		return nil
	}
	sequence, _ := txn.SplitNumber(rest)
	errand := tx.errand(sequence)
	if errand == nil {
		tx.FailDamaged("one of its errands")
		return nil
	}
	return &Errand{sequence, errand.GetErrand()}
}

// DueErrands yields the errands to other workflows that are due, in order. After the first, it
// leaves out those that this decision has queued.
func (tx *Tx) DueErrands() iter.Seq[*Errand] {
	return func(yield func(*Errand) bool) {
		if tx.record.GetErrands() == 0 {
			return
		}
		first := tx.due(tx.First(errands))
		if first == nil || !yield(first) || tx.record.GetErrands() == 1 {
			return
		}
		for item := range tx.StoredAfter(errands, tx.First(errands)) {
			if next := tx.due(item); next == nil || !yield(next) {
				return
			}
		}
	}
}

// HasErrand reports whether an errand of the given incarnation is still to be done.
func (tx *Tx) HasErrand(incarnation string, sequence uint64) bool {
	return incarnation == tx.Incarnation() && tx.errand(sequence) != nil
}

// Tried records a try of an errand of the given incarnation. Only a notification
// can have a failure: the others are tried until they are done.
func (tx *Tx) Tried(incarnation string, sequence uint64, failure error) {
	errand := tx.errand(sequence)
	if errand == nil || incarnation != tx.Incarnation() {
		return
	}
	tried := &pb.ErrandTried{ErrandSequence: sequence}
	if failure != nil {
		why := failure.Error()
		tried.Failure = strings.ToValidUTF8(why[:min(len(why), limit.Name)], "")
		tried.RetryTime = tx.notifyRetryTime(sequence, errand.GetFailures()+1, failure)
	}
	tx.emit(&pb.Change{Kind: &pb.Change_ErrandTried{ErrandTried: tried}}, txn.Payload{})
}

// A Rejection is the failure of a notification that the webhook answered, but did not take.
type Rejection struct {
	Message string
	// RetryAfter is how long the webhook asks the sender to wait, or 0.
	RetryAfter time.Duration
	// Gone says that the webhook wants no more notifications.
	Gone bool
}

func (r *Rejection) Error() string { return r.Message }

// notifyRetryTime returns when to try a notification again, or nil to give it up.
//
// A webhook can lengthen the delay up to the policy's longest, and cannot shorten it. A webhook
// that is gone never makes the notification be given up: it is kept for the one that replaces it.
func (tx *Tx) notifyRetryTime(sequence uint64, failures uint32, failure error) *timestamppb.Timestamp {
	rejection, ok := errors.AsType[*Rejection](failure)
	if !ok {
		rejection = &Rejection{}
	}
	if failures >= notifyRetry.GetMaxAttempts() && !rejection.Gone {
		return nil
	}
	asked := min(rejection.RetryAfter, notifyRetry.GetMaxDelay().AsDuration())
	usual := retryDelay(notifyRetry, failures, tx.Incarnation()+txn.Number(sequence))
	return timestamppb.New(tx.Now.Add(max(usual, asked)))
}

func (tx *Tx) applyErrandTried(tried *pb.ErrandTried) {
	sequence := tried.GetErrandSequence()
	errand := tx.errand(sequence)
	if errand == nil {
		tx.FailDamaged("one of its errands")
		return
	}
	was := errandMembership(sequence, errand)
	if tried.GetRetryTime() != nil {
		errand.DueTime, errand.Failures = nanos(tried.GetRetryTime()), errand.GetFailures()+1
		tx.PutMessage(errandPrefix+txn.Number(sequence), errand)
		tx.Move(was, errandMembership(sequence, errand))
		return
	}
	tx.Put(errandPrefix+txn.Number(sequence), nil)
	tx.Move(was, txn.Membership{})
	if was.Queue == errands {
		tx.record.Errands--
	}
}

// A Notification tells an operator's webhook of an event. It has no values.
type Notification struct {
	// ID is the same on every try.
	ID string
	// Type is approval.opened, step.extra_effect, or workflow. and the state that it has reached.
	Type     string
	Event    txn.Event
	Workflow *pb.Workflow
	// Errand is the event that queued it.
	Errand uint64
	// Advice says what to do about an extra effect.
	Advice string
}

func notificationType(change *pb.Change) string {
	switch {
	case change.GetStepWaiting().GetApproval() != nil:
		return "approval.opened"
	case change.GetLateOutcome().GetExtraEffect():
		return "step.extra_effect"
	case change.GetWorkflowParked() != nil:
		return "workflow.parked"
	case change.GetWorkflowEnded() != nil:
		return "workflow." + word(change.GetWorkflowEnded().GetState().String(), "WORKFLOW_STATE_")
	}
	return ""
}

// QueueNotifications adds to the outbox what a webhook should hear of this
// decision, so that both are committed or neither is.
func (tx *Tx) QueueNotifications() {
	for _, e := range slices.Clip(tx.Events) {
		if notificationType(e.Change) != "" {
			tx.queueErrand(&pb.Errand{Kind: &pb.Errand_Notify{Notify: e.Sequence}})
		}
	}
}

// DueNotification returns the next notification to send, or nil.
func (tx *Tx) DueNotification() *Notification {
	errand := tx.due(tx.First(notifications))
	if errand == nil {
		return nil
	}
	e := tx.Event(errand.GetNotify())
	// The ID includes the event's time, because a restored workflow uses sequence numbers again.
	sum := sha256.Sum256([]byte("notification" + tx.Incarnation() + txn.Number(e.Sequence) + txn.Number(e.Time.UnixNano())))
	n := &Notification{
		ID:       fmt.Sprintf("msg_%x", sum[:16]),
		Type:     notificationType(e.Change),
		Event:    e,
		Workflow: tx.Summary(),
		Errand:   errand.Sequence,
	}
	if late := e.Change.GetLateOutcome(); late != nil {
		n.Advice = tx.extraMessage(late.GetStepId(), late.GetAttempt())
	}
	return n
}
