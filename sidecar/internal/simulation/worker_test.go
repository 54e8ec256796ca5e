package simulation

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const workflowName = "checkout"

const (
	offerTaken     = "a worker opens what it was offered"
	wokenOffered   = "a suspended workflow is woken and offered"
	staysAsleep    = "a suspended workflow is left alone"
	lastChance     = "a workflow is offered its last chance"
	versionRefused = "another version is refused"
)

func init() {
	register(feature{
		operations: []operation{
			{"a workflow is started", 300, func(w *world) bool {
				id := pick(w, w.ids[2:]...)
				if w.lives[id].head.Sequence > 0 && w.chance(97) {
					return false
				}
				w.send(message{request: &pb.StartWorkflowRequest{
					WorkflowId: id, Name: workflowName, Input: inputOf(id), Version: pick(w, "", "1", "2"), Budgets: w.someBudgets(),
					StartTime: timestamppb.New(w.now.Add(pick(w, 0, 100*time.Millisecond, time.Second))),
				}})
				return true
			}},
			{"a worker asks for work", 150, askForWork},
		},
		moves: []move{{"an agent suspends its workflow", 6, func(w *world, a *agent) bool {
			ids := waitingSteps(a.life)
			if w.chance(10) { // one that may have ended already
				ids = append(ids, pick(w, program...).id)
			}
			return len(ids) > 0 && len(*part[attempts](a.parts)) == 0 &&
				a.call(w, &pb.CloseWorkflowRequest{
					Lease:   a.lease,
					Outcome: &pb.CloseWorkflowRequest_Suspend{Suspend: &pb.Suspension{StepIds: ids}},
				}, a.leave)
		}}},
		witness:  witnessPosting,
		judge:    judgeWork,
		caughtUp: checkServed,
		expects:  []string{offerTaken, wokenOffered, staysAsleep, lastChance, versionRefused},
	})
}

// A posting is what decides whether a worker should get a workflow, and which.
type posting struct {
	// version is binding if pinned. before is what the newest execution found.
	version, before   string
	pinned, wasPinned bool
	start             *timestamppb.Timestamp
	owned             bool
	// nameless is whether it was created for no worker to run.
	nameless bool
	// suspendedOn are the waits that the last execution left for.
	suspendedOn []string
	// offered is the turn of its newest offer.
	offered int
}

func (w *world) someCode() *pb.Registration {
	code := pick(w, [2]string{"1", "2"}, [2]string{"2", "1"})
	r := &pb.Registration{Name: workflowName, Version: code[0]}
	if w.chance(85) {
		r.UpgradeFrom = code[1:]
	}
	return r
}

func accepts(code interface {
	GetVersion() string
	GetUpgradeFrom() []string
}, version string,
) bool {
	return code.GetVersion() == version || slices.Contains(code.GetUpgradeFrom(), version)
}

// lookForWork is an AwaitWork that returns no offers where it would block.
func lookForWork(ctx context.Context, e *engine.Engine, c engine.Caller, req *pb.AwaitWorkRequest) (proto.Message, error) {
	impatient, cancel := context.WithCancel(ctx)
	cancel()
	reply, err := e.AwaitWork(impatient, c, req)
	if errors.Is(err, context.Canceled) {
		return &pb.AwaitWorkResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	return reply, nil
}

// A watchedContext tells when a call first blocks on it.
type watchedContext struct {
	context.Context
	blocks func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.blocks()
	return c.Context.Done()
}

func everyVersion() []*pb.Registration {
	return []*pb.Registration{{Name: workflowName, Version: "1", UpgradeFrom: []string{"2", ""}}}
}

// standBy keeps a worker connected. The engine then remembers where its agendas
// start, so a workflow that it fails to announce is never found.
func (w *world) standBy() {
	ctx, cancel := context.WithCancel(w.ctx)
	blocked, e := make(chan struct{}), w.engine
	var call sync.WaitGroup
	call.Go(func() { // with no limit it ends only by being canceled
		_, _ = e.AwaitWork(watchedContext{ctx, sync.OnceFunc(func() { close(blocked) })}, engine.Caller{},
			&pb.AwaitWorkRequest{Registrations: everyVersion()})
	})
	<-blocked
	others := w.dismiss
	w.dismiss = func() {
		cancel()
		call.Wait()
		others()
	}
}

func askForWork(w *world) bool {
	a := w.someAgent()
	if a.lease != "" || a.unanswered != nil {
		return false
	}
	code := w.someCode()
	return a.call(w, &pb.AwaitWorkRequest{Registrations: []*pb.Registration{code}, Limit: 1, LastChance: w.chance(20)}, func(d *delivery) {
		if offers := d.reply.(*pb.AwaitWorkResponse).GetOffers(); len(offers) > 0 && w.chance(90) {
			req := w.opening(offers[0].GetWorkflowId())
			req.Offered, req.Version, req.UpgradeFrom = true, code.GetVersion(), code.GetUpgradeFrom()
			a.take(w, req)
		}
	})
}

// serveAll has every workflow that is ready offered to a worker.
func (w *world) serveAll() {
	for _, id := range w.ids {
		part[posting](w.lives[id].parts).offered = 0
	}
	for _, last := range []bool{false, true} {
		w.deliver(message{request: &pb.AwaitWorkRequest{Registrations: everyVersion(), Limit: 10, LastChance: last}})
	}
}

// withheld reports whether no worker may have a workflow, whatever its state.
func withheld(l *life) bool {
	return part[posting](l.parts).nameless || part[origin](l.parts).copying || part[restoration](l.parts).undoing
}

func checkServed(w *world, l *life) {
	reply, _ := w.deliver(message{request: &pb.GetWorkflowRequest{WorkflowId: l.id}}).reply.(*pb.GetWorkflowResponse)
	p, state := part[posting](l.parts), reply.GetWorkflow().GetState()
	if p.start != nil && !p.start.AsTime().After(w.now) {
		w.fail(onTime, "workflow %q was to start at %v", l.id, p.start.AsTime())
	}
	if p.owned || p.start != nil || withheld(l) ||
		state != pb.WorkflowState_WORKFLOW_STATE_PENDING && state != pb.WorkflowState_WORKFLOW_STATE_WAITING {
		return
	}
	woken := slices.ContainsFunc(p.suspendedOn, func(step string) bool { return !slices.Contains(waitingSteps(l), step) })
	switch {
	case p.offered == 0 && (p.suspendedOn == nil || woken):
		w.fail(served, "workflow %q is stranded; it was suspended on %q", l.id, p.suspendedOn)
	case p.offered == 0:
		w.saw(staysAsleep)
	case woken:
		w.saw(wokenOffered)
	}
}

func witnessPosting(w *world, l *life, e txn.Event) {
	p := part[posting](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_WorkflowCreated:
		p.version, p.start = kind.WorkflowCreated.GetVersion(), kind.WorkflowCreated.GetStartTime()
		p.pinned, p.nameless = p.version != "", kind.WorkflowCreated.GetName() == ""
	case *pb.Change_WorkflowDue:
		w.fires(e, p.start)
		p.start = nil
	case *pb.Change_ExecutionOpened:
		*p = posting{version: kind.ExecutionOpened.GetVersion(), pinned: true, before: p.version, wasPinned: p.pinned, owned: true}
	case *pb.Change_ExecutionReattached:
		p.owned = true
	case *pb.Change_ExecutionClosed:
		p.owned = false
	case *pb.Change_WorkflowEnded:
		p.start = nil
	}
	if e.Version != p.version {
		w.fail(served, "event %d of workflow %q has the version %q, and its code %q", e.Sequence, l.id, e.Version, p.version)
	}
}

func judgeWork(w *world, d *delivery) {
	switch req := d.request.(type) {
	case *pb.StartWorkflowRequest:
		created := d.wrote(func(c *pb.Change) bool { return c.GetWorkflowCreated() != nil })
		if reply, ok := d.reply.(*pb.StartWorkflowResponse); ok && reply.GetCreated() != created {
			w.fail(protocol, "a start says that it created the workflow: %t", reply.GetCreated())
		}
	case *pb.AwaitWorkRequest:
		reply, _ := d.reply.(*pb.AwaitWorkResponse)
		for _, offer := range reply.GetOffers() {
			l := w.lives[offer.GetWorkflowId()]
			p := part[posting](l.parts)
			if p.owned || p.start != nil || withheld(l) || part[fate](l.parts).ended ||
				p.pinned && !accepts(req.GetRegistrations()[offer.GetRegistration()], p.version) {
				w.fail(served, "workflow %q is offered, and is %+v", l.id, *p)
			}
			p.offered = w.turn
			if req.GetLastChance() {
				w.saw(lastChance)
			}
		}
	case *pb.OpenWorkflowRequest:
		p := part[posting](d.life.parts)
		if reason(d.err) == pb.Reason_REASON_MISMATCH {
			w.saw(versionRefused)
			if !p.pinned || accepts(req, p.version) {
				w.fail(served, "code that accepts version %q was refused", p.version)
			}
		} else if d.wrote(func(c *pb.Change) bool { return c.GetExecutionOpened() != nil }) {
			if p.wasPinned && !accepts(req, p.before) {
				w.fail(served, "workflow %q was opened by code that does not accept version %q", d.life.id, p.before)
			} else if req.GetOffered() {
				w.saw(offerTaken)
			}
		}
	case *pb.CloseWorkflowRequest:
		if d.wrote(func(c *pb.Change) bool { return c.GetExecutionClosed() != nil }) {
			part[posting](d.life.parts).suspendedOn = req.GetSuspend().GetStepIds()
		}
	}
}
