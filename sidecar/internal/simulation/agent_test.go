package simulation

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

const resent = "an agent resends a request"

func init() {
	register(feature{
		operations: []operation{
			{"an agent acts", 1200, func(w *world) bool { return w.someAgent().act(w) }},
			{"fault: a stream breaks", 10, func(w *world) bool { return w.someAgent().disconnect(w) }},
			{"fault: an agent is killed", 8, func(w *world) bool {
				a := w.someAgent()
				a.disconnect(w)
				*a = agent{}
				return true
			}},
		},
		moves: []move{
			{"an agent renews its lease", 3, func(w *world, a *agent) bool {
				return a.call(w, &pb.RenewLeaseRequest{Lease: a.lease}, nil)
			}},
			{"an agent reports progress", 2, func(w *world, a *agent) bool {
				return a.call(w, &pb.ReportProgressRequest{Lease: a.lease, Progress: &pb.Progress{Done: w.random.Uint64N(3)}}, nil)
			}},
			{"an agent closes its workflow", 4, closeWorkflow},
		},
		expects: []string{resent},
	})
}

// An agent is a process that executes one workflow at a time. It tells the truth
// but is otherwise careless: it calls in any order, and ignores most halts.
type agent struct {
	// local is whether it is on the sidecar's machine.
	local  bool
	stream *engine.Session
	// lease is empty between executions.
	lease string
	life  *life
	// parts lasts for one execution.
	parts parts

	// unanswered is resent until it gets an answer, which goes to then.
	unanswered proto.Message
	then       func(*delivery)
}

type crew [4]agent

func (w *world) someAgent() *agent { return &part[crew](w.parts)[w.random.IntN(len(crew{}))] }

func (a *agent) act(w *world) bool {
	switch {
	case a.unanswered != nil:
		w.saw(resent)
		return a.call(w, a.unanswered, a.then)
	case a.lease == "":
		return a.open(w)
	}
	for {
		if m := choose(w, moves); m.try(w, a) {
			w.saw(m.name)
			return true
		}
	}
}

// call sends a request. then, if not nil, gets the answer, now or after a resend.
func (a *agent) call(w *world, request proto.Message, then func(*delivery)) bool {
	if w.streams[a.stream] == nil {
		a.stream = w.engine.Attach(func(string) engine.Process { return engine.Process{Direct: a.local} }, func(string) {})
		w.streams[a.stream] = w.engine
	}
	a.unanswered, a.then = request, then
	d := w.send(message{request, a.stream})
	if d == nil {
		return true
	}
	a.unanswered = nil
	if then != nil {
		then(d)
	}
	switch reason(d.err) {
	case pb.Reason_REASON_LEASE_LOST, pb.Reason_REASON_REWOUND:
		if a.lease == "" || len(*part[attempts](a.parts)) == 0 || w.chance(20) { // bodies under way still report
			a.lease = ""
		}
	case pb.Reason_REASON_PARKED, pb.Reason_REASON_CANCELED, pb.Reason_REASON_MISMATCH:
		if a.lease != "" && w.chance(60) {
			a.unanswered, a.then = &pb.CloseWorkflowRequest{Lease: a.lease}, a.leave
		}
	default:
	}
	return true
}

func (a *agent) leave(*delivery) { a.lease = "" }

func (a *agent) disconnect(w *world) bool {
	if w.streams[a.stream] == nil {
		return false
	}
	w.note("a stream breaks")
	e := w.streams[a.stream]
	delete(w.streams, a.stream)
	if a.local {
		w.upsets++
	}
	if w.perform("", func() { e.Detach(w.ctx, a.stream) }).crashed {
		w.audit()
	}
	return true
}

func (a *agent) open(w *world) bool {
	id := pick(w, w.ids...)
	if isReserved(id) && w.lives[id].head.Sequence == 0 {
		return false
	}
	if p := part[posting](w.lives[id].parts); (p.start != nil || p.suspendedOn != nil) && w.chance(95) {
		return false // it is left for a worker
	}
	if w.now.Before(part[ownership](w.lives[id].parts).safeUntil) && w.chance(85) {
		return false // it would most likely be told to wait
	}
	return a.take(w, w.opening(id))
}

func (a *agent) take(w *world, req *pb.OpenWorkflowRequest) bool {
	if w.streams[a.stream] == nil {
		a.local = w.chance(60)
	}
	return a.call(w, req, func(d *delivery) {
		reply, _ := d.reply.(*pb.OpenWorkflowResponse)
		a.lease, a.life, a.parts = reply.GetLease(), d.life, parts{}
		a.usePermit(w, reply.GetPermit())
	})
}

func (w *world) opening(id string) *pb.OpenWorkflowRequest {
	code := w.someCode()
	return &pb.OpenWorkflowRequest{
		Version: code.GetVersion(), UpgradeFrom: code.GetUpgradeFrom(), Owner: "agent", Budgets: w.someBudgets(),
		WorkflowId: id, RequestId: w.unique(), Name: workflowName, Labels: map[string]string{"shop": pick(w, "north", "south")},
		Input:        inputOf(cmp.Or(part[origin](w.lives[id].parts).input, id)),
		LeaseTtl:     durationpb.New(pick(w, time.Second, 3*time.Second, 30*time.Second)),
		MaxCrashes:   pick[uint32](w, 0, 0, 1, 2, 2),
		ResumeFailed: w.chance(20),
		WantsPermit:  w.chance(70),
	}
}

func inputOf(id string) *pb.Value { return &pb.Value{Kind: &pb.Value_Data{Data: []byte(id)}} }

func closeWorkflow(w *world, a *agent) bool {
	req := &pb.CloseWorkflowRequest{Lease: a.lease}
	switch w.random.IntN(10) {
	case 0, 1:
		req.Outcome = &pb.CloseWorkflowRequest_Result{Result: w.value()}
	case 2, 3, 4, 5:
		req.Outcome = &pb.CloseWorkflowRequest_Error{Error: w.failure()}
		if w.chance(50) {
			req.FailedStepIds = []string{pick(w, program...).id}
		}
	case 6:
		req.Outcome = &pb.CloseWorkflowRequest_Crashed{Crashed: true}
	case 7:
		req.Outcome = &pb.CloseWorkflowRequest_Mismatch{Mismatch: &pb.Mismatch{StepId: pick(w, program...).id}}
	}
	return a.call(w, req, a.leave)
}
