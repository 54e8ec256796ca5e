package simulation

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	woke     = "a sleep ends"
	timedOut = "a wait for a signal times out"
)

func init() {
	register(feature{
		moves: []move{
			{"an agent sleeps", 8, func(w *world, a *agent) bool {
				return a.wait(w, pick(w, "nap", "plan/nap", "race/timer/nap"), &pb.BeginStepRequest{
					Wait: &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(pick(w, 100*time.Millisecond, 2*time.Second, time.Minute))},
				})
			}},
			{"an agent stops waiting", 30, func(w *world, a *agent) bool {
				for _, step := range waitingSteps(a.life) {
					wait := table[waits](a.life.parts)[step]
					if wait.StepWaiting != nil && (wait.GetApproval().GetKind() == review || w.chance(4)) {
						return a.call(w, &pb.FinishStepRequest{
							Lease:   a.lease,
							StepId:  step,
							Attempt: wait.GetClaim().GetAttempt(),
							Outcome: &pb.FinishStepRequest_Interrupted{Interrupted: true},
						}, nil)
					}
				}
				return false
			}},
		},
		witness: witnessWait,
		judge:   judgeDeadline,
		caughtUp: func(w *world, l *life) {
			for step, wait := range table[waits](l.parts) {
				if wait.due != nil && !wait.due.AsTime().After(w.now) {
					w.fail(onTime, "step %q of workflow %q was due at %v", step, l.id, wait.due.AsTime())
				}
			}
		},
		expects: []string{woke, timedOut},
	})
}

// A wait is the model of a step that only the sidecar can move on.
type wait struct {
	// StepWaiting is nil for the delay before a retry.
	*pb.StepWaiting
	due      *timestamppb.Timestamp
	sequence uint64
}

type waits map[string]wait

func waitingSteps(l *life) []string { return slices.Sorted(maps.Keys(table[waits](l.parts))) }

// wait begins a step with no body, whose parent is the first part of its ID.
func (a *agent) wait(w *world, step string, req *pb.BeginStepRequest) bool {
	req.Lease, req.StepId = a.lease, step
	if parent, _, nested := strings.Cut(step, "/"); nested {
		req.ParentStepId = parent
	}
	if req.GetParentStepId() == "plan" && !part[attempts](a.parts).has("plan") || outcomeOf(a.life, step).stands() && w.chance(85) {
		return false
	}
	if req.GetParentStepId() == "" && req.GetStartChild() == nil && w.fault(15) {
		req.InputHash = []byte{2}
	}
	return a.call(w, req, nil)
}

// patience is a limit on a wait, or none.
func (w *world) patience() *durationpb.Duration {
	return durationpb.New(pick(w, 0, 0, time.Second, time.Minute))
}

func trackWaits(l *life, e txn.Event) {
	c, all := e.Change, table[waits](l.parts)
	claim := cmp.Or(c.GetStepWaiting().GetClaim(), c.GetStepFinished().GetClaim(), c.GetStepBegan().GetClaim())
	step := cmp.Or(claim.GetStepId(), c.GetStepDue().GetStepId(), c.GetWaitWithdrawn().GetStepId(), c.GetStepResolved().GetStepId())
	if c.GetStepMatched().GetRedone() || c.GetStepMatched().GetAdded() != nil {
		step = c.GetStepMatched().GetStepId()
	}
	delete(all, step)
	if retry := c.GetStepFinished().GetRetryTime(); retry.AsTime().After(e.Time) {
		all[step] = wait{due: retry}
	} else if waiting := c.GetStepWaiting(); waiting != nil {
		all[step] = wait{waiting, waiting.GetDueTime(), e.Sequence}
	} else if settled := c.GetApprovalSettled(); settled.GetState() == approved {
		maps.DeleteFunc(all, func(_ string, wait wait) bool {
			return wait.GetApproval().GetApprovalId() == settled.GetApprovalId() && wait.GetApproval().GetKind() == gate
		})
	}
}

// fires checks that a wait has a deadline, and that it has come.
func (w *world) fires(e txn.Event, due *timestamppb.Timestamp) {
	if due == nil || e.Time.Before(due.AsTime()) {
		w.fail(onTime, "at %v, with the deadline %v: %v", e.Time, due, e.Change)
	}
}

func witnessWait(w *world, l *life, e txn.Event) {
	all := table[waits](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_StepDue:
		w.fires(e, all[kind.StepDue.GetStepId()].due)
	case *pb.Change_StepWaiting:
		if step := kind.StepWaiting.GetClaim().GetStepId(); all[step].StepWaiting != nil {
			w.fail(onTime, "the wait of step %q began again", step)
		}
	case *pb.Change_StepFinished:
		claim := kind.StepFinished.GetClaim()
		wait := all[claim.GetStepId()]
		if claim.GetKind() == pb.StepKind_STEP_KIND_SLEEP {
			w.fires(e, wait.due)
			w.saw(woke)
		} else if claim.GetKind() == pb.StepKind_STEP_KIND_RECEIVE && kind.StepFinished.GetSignalSequence() == 0 {
			w.fires(e, wait.due)
			w.saw(timedOut)
		}
		if wait.StepWaiting != nil || claim.GetKind() == pb.StepKind_STEP_KIND_START_CHILD ||
			claim.GetKind() == pb.StepKind_STEP_KIND_WRITE_MEMORY {
			w.offer(l, claim.GetStepId(), e.Payload.SHA256) // the feature of its kind checks the payload
		}
	}
}

func judgeDeadline(w *world, d *delivery) {
	req, ok := d.request.(*pb.BeginStepRequest)
	if !ok {
		return
	}
	terms := cmp.Or(req.GetGate(), req.GetApproval(), req.GetQuestion())
	var want *timestamppb.Timestamp
	if asked := cmp.Or(req.GetSleep(), req.GetReceive().GetTimeout(), terms.GetExpiresIn(),
		req.GetWriteMemory().GetExpiresIn()).AsDuration(); asked > 0 {
		want = timestamppb.New(w.now.Add(asked))
	}
	for _, c := range d.changes {
		waiting := c.GetStepWaiting()
		if waiting != nil && waiting.GetApproval().GetKind() != review && !proto.Equal(waiting.GetDueTime(), want) {
			w.fail(onTime, "step %q asked for the deadline %v, and got %v", req.GetStepId(), want, waiting.GetDueTime())
		}
	}
}
