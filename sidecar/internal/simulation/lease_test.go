package simulation

import (
	"slices"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	staleRefused = "a replaced owner is refused"
	busyRefused  = "a second owner is told to wait"
)

func init() {
	register(feature{
		operations: []operation{{"fault: a lease is forged", 8, forgeLease}, {"fault: a frozen owner is replaced", 12, replaceOwner}},
		judge:      judgeLease,
		expects:    []string{staleRefused, busyRefused},
	})
}

// ownership is the model of who may write to a workflow.
type ownership struct {
	// executions counts those in the history.
	executions uint32
	// lease is that of the newest execution, if a reply has shown it.
	lease    string
	ttl      time.Duration
	released bool
	// The lease is safe until this time, unless the world has been upset since.
	safeUntil time.Time
	upsets    int
}

// forgeLease writes with a made-up secret, or with that of another workflow.
func forgeLease(w *world) bool {
	victim, other := w.someAgent(), w.someAgent()
	name, _, ok := strings.Cut(victim.lease, ".")
	if !ok {
		return false
	}
	secret := w.unique()
	if otherName, theirs, ok := strings.Cut(other.lease, "."); ok && otherName != name {
		secret = theirs
	}
	w.deliver(message{request: &pb.FinishStepRequest{
		Lease: name + "." + secret, StepId: pick(w, program...).id, Attempt: 1, Outcome: &pb.FinishStepRequest_Result{Result: w.value()},
	}})
	return true
}

// replaceOwner freezes an agent inside a guarded step, while another takes the
// workflow and lets go of it again.
func replaceOwner(w *world) bool {
	agents := part[crew](w.parts)
	i := slices.IndexFunc(agents[:], func(a agent) bool {
		return a.lease != "" && slices.ContainsFunc(*part[attempts](a.parts), func(at attempt) bool { return at.guarded })
	})
	if i < 0 {
		return false
	}
	w.now = w.now.Add(part[ownership](agents[i].life.parts).ttl)
	if reply, _ := w.deliver(message{request: w.opening(agents[i].life.id)}).reply.(*pb.OpenWorkflowResponse); reply.GetLease() != "" {
		w.deliver(message{request: &pb.CloseWorkflowRequest{Lease: reply.GetLease()}})
	}
	return true
}

func judgeLease(w *world, d *delivery) {
	if d.life == nil {
		return
	}
	o := part[ownership](d.life.parts)
	safe := o.upsets == w.upsets && w.now.Before(o.safeUntil)
	renew := func() { o.safeUntil, o.upsets = w.now.Add(o.ttl), w.upsets }
	if reason(d.err) == pb.Reason_REASON_BUSY {
		w.saw(busyRefused)
	}

	if slices.ContainsFunc(d.changes, func(c *pb.Change) bool { return c.GetExecutionOpened() != nil }) {
		if safe {
			w.fail(oneOwner, "workflow %q was taken from an owner whose lease runs until %v", d.life.id, o.safeUntil)
		}
		*o = ownership{executions: o.executions + 1}
	}
	if reply, _ := d.reply.(*pb.OpenWorkflowResponse); reply.GetLease() != "" {
		if reply.GetExecution() != o.executions || o.released || o.lease != "" && o.lease != reply.GetLease() {
			w.fail(oneOwner, "the lease of execution %d was handed out, and the history has %d", reply.GetExecution(), o.executions)
		}
		o.lease, o.ttl = reply.GetLease(), reply.GetLeaseTtl().AsDuration()
		renew()
	}

	_, closing := d.request.(*pb.CloseWorkflowRequest)
	switch {
	case d.lease == "":
	case d.lease != o.lease || o.released && !closing:
		judgeStale(w, d)
	case closing:
		o.safeUntil = time.Time{}
		o.released = o.released || len(d.changes) > 0
	case safe && reason(d.err) == pb.Reason_REASON_LEASE_LOST:
		w.fail(oneOwner, "a lease that runs until %v was refused", o.safeUntil)
	case d.err == nil:
		renew()
	}
	if d.wrote(func(c *pb.Change) bool { return c.GetRewound() != nil || c.GetRestoreOpened() != nil }) {
		o.safeUntil, o.released = time.Time{}, true
	}
}

func judgeStale(w *world, d *delivery) {
	rewind, _ := d.request.(*pb.RewindRequest) // which gave up the lease that its resend has
	resent := rewind != nil && table[applied](d.life.parts)[rewind.GetTerms().GetRequestId()]
	if r := reason(d.err); r != pb.Reason_REASON_LEASE_LOST && r != pb.Reason_REASON_REWOUND && !d.unknown() && !resent {
		w.fail(oneOwner, "a lease that is not the owner's got: %v %v", d.reply, d.err)
	}
	if slices.ContainsFunc(d.changes, func(c *pb.Change) bool {
		return c.GetLateOutcome() == nil &&
			c.GetErrandQueued().GetNotify() == 0
	}) {
		w.fail(oneOwner, "a lease that is not the owner's wrote %v", d.changes)
	}
	w.saw(staleRefused)
}
