package simulation

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const reused = "a deleted ID is used again"

func init() {
	// on makes an operation of a request about any one workflow.
	on := func(name string, weight int, request func(w *world, id string) proto.Message) operation {
		return operation{"an operator " + name, weight, func(w *world) bool {
			w.send(message{request: request(w, pick(w, w.ids...))})
			return true
		}}
	}
	register(feature{
		operations: []operation{
			{"an operator resolves a step", 40, resolveStep},
			{"an operator re-arms a step", 150, rearmStep},
			on("resumes", 35, resumeRequest),
			on("pauses", 5, func(_ *world, id string) proto.Message { return &pb.PauseWorkflowRequest{WorkflowId: id} }),
			on("cancels", 3, func(_ *world, id string) proto.Message { return &pb.CancelWorkflowRequest{WorkflowId: id} }),
			on("deletes", 40, func(_ *world, id string) proto.Message { return &pb.DeleteWorkflowRequest{WorkflowId: id} }),
			on("reads a workflow", 5, func(_ *world, id string) proto.Message { return &pb.GetWorkflowRequest{WorkflowId: id} }),
			on("reads a step", 10, func(w *world, id string) proto.Message {
				return &pb.GetStepRequest{WorkflowId: id, StepId: pick(w, program...).id}
			}),
			on("lists events", 3, func(_ *world, id string) proto.Message { return &pb.ListEventsRequest{WorkflowId: id} }),
			on("lists workflows", 5, func(*world, string) proto.Message { return &pb.ListWorkflowsRequest{PageSize: 1000} }),
		},
		witness: witnessRequest,
		judge:   judgeWorkflow,
		audit: func(w *world, l *life) {
			w.deliver(message{request: &pb.GetWorkflowRequest{WorkflowId: l.id}})
		},
		expects: []string{reused},
	})
}

// resolveStep is an operator who looks at the steps and the destination first.
func resolveStep(w *world) bool {
	id := pick(w, w.ids...)
	d := w.send(message{request: &pb.ListStepsRequest{WorkflowId: id}})
	if d == nil || d.err != nil {
		return false
	}
	steps := slices.DeleteFunc(d.reply.(*pb.ListStepsResponse).GetSteps(), func(s *pb.Step) bool {
		return s.GetState() != pb.StepState_STEP_STATE_UNCERTAIN && w.chance(70)
	})
	if len(steps) == 0 {
		return false
	}
	req := &pb.ResolveStepRequest{WorkflowId: id, StepId: pick(w, steps...).GetStepId(), RequestId: w.unique()}
	switch {
	case w.chance(20):
		req.Resolution = &pb.ResolveStepRequest_Fail{Fail: w.failure()}
	case effectsOf(d.life, req.GetStepId()).count > 0:
		req.Resolution = &pb.ResolveStepRequest_Done{Done: w.value()}
	default:
		req.Resolution = &pb.ResolveStepRequest_Retry{Retry: true}
	}
	w.send(message{request: req})
	return true
}

func rearmStep(w *world) bool {
	l := w.lives[pick(w, w.ids...)]
	i := slices.IndexFunc(program, func(s stepSpec) bool { return !s.guarded && outcomeOf(l, s.id).failed && outcomeOf(l, s.id).stands() })
	if i < 0 || part[posting](l.parts).owned {
		return false
	}
	w.send(message{request: &pb.ResumeWorkflowRequest{WorkflowId: l.id, StepIds: []string{program[i].id}, RequestId: w.unique()}})
	return true
}

func resumeRequest(w *world, id string) proto.Message {
	req := &pb.ResumeWorkflowRequest{WorkflowId: id, RequestId: w.unique()}
	if w.chance(40) {
		req.StepIds = []string{pick(w, program...).id}
	} else {
		req.KeepFailures = w.chance(30)
	}
	return req
}

// applied holds the ID of each request that has taken effect on a workflow.
type applied map[string]bool

func witnessRequest(w *world, l *life, e txn.Event) {
	c := e.Change
	id := cmp.Or(
		c.GetStepResolved().GetRequestId(),
		c.GetWorkflowResumed().GetRequestId(),
		c.GetSpent().GetRequestId(),
		c.GetCheckpointSaved().GetRequestId(),
		c.GetCheckpointAudited().GetRequestId(),
		c.GetRewound().GetRequestId(),
		c.GetRestoreOpened().GetRequestId(),
		c.GetStepMatched().GetRequestId(),
	)
	isFollower := c.GetCheckpointSaved().GetName() == indexName // It shares the request of the checkpoint before it.
	if id != "" && table[applied](l.parts)[id] && !isFollower {
		w.fail(protocol, "a resent request was applied again: %v", c)
	}
	table[applied](l.parts)[id] = true
}

// An ending is a completion or a cancellation that a caller has heard of. Both are final.
type ending struct {
	state  pb.WorkflowState
	result journal.Hash
}

func (w *world) showState(l *life, state pb.WorkflowState, result *pb.Value) {
	end := part[ending](l.parts)
	if end.state != 0 && end.state != state {
		w.fail(durable, "workflow %q was %v, and is now %v", l.id, end.state, state)
	}
	if state != pb.WorkflowState_WORKFLOW_STATE_COMPLETED && state != pb.WorkflowState_WORKFLOW_STATE_CANCELED {
		return
	}
	end.state = state
	if !l.has(func(c *pb.Change) bool { return c.GetWorkflowEnded().GetState() == state }) {
		w.fail(durable, "workflow %q shows as %v, which is not in its history", l.id, state)
	}
	if result != nil {
		h := digest(result, nil)
		if !l.payloads[h] || end.result != (journal.Hash{}) && end.result != h {
			w.fail(durable, "workflow %q shows a result other than the one recorded", l.id)
		}
		end.result = h
	}
}

func (w *world) showSummary(summary *pb.Workflow) {
	l := w.lives[summary.GetWorkflowId()]
	// Notifications are queued after the reply is made, in the same commit.
	unshown := func(c *pb.Change) bool { return c.GetErrandQueued().GetNotify() == 0 }
	if summary.GetSequence() > l.head.Sequence || slices.ContainsFunc(l.changes[summary.GetSequence():], unshown) {
		w.fail(durable, "workflow %q shows %d events, and has %d", l.id, summary.GetSequence(), l.head.Sequence)
	}
	if summary.GetState() == pb.WorkflowState_WORKFLOW_STATE_COMPLETED && summary.GetUncertainSteps() > 0 {
		w.fail(neverBlind, "workflow %q has completed with an intent unsettled", l.id)
	}
	w.showState(l, summary.GetState(), nil)
	for _, f := range features {
		if f.summary != nil {
			f.summary(w, l, summary)
		}
	}
}

func judgeWorkflow(w *world, d *delivery) {
	l := d.life
	fork, _ := d.request.(*pb.ForkWorkflowRequest)
	if reply, ok := d.reply.(interface{ GetWorkflow() *pb.Workflow }); ok && !fork.GetDryRun() {
		w.showSummary(reply.GetWorkflow())
	}
	switch reply := d.reply.(type) {
	case *pb.OpenWorkflowResponse:
		w.showState(l, reply.GetState(), reply.GetResult())
		if reply.GetExecution() == 1 && l.buried.Sequence > 0 {
			w.saw(reused)
		}
	case *pb.CloseWorkflowResponse:
		w.showState(l, reply.GetState(), d.request.(*pb.CloseWorkflowRequest).GetResult())
	case *pb.GetWorkflowResponse:
		w.showState(l, reply.GetWorkflow().GetState(), reply.GetResult())
	case *pb.DeleteWorkflowResponse:
		if w.lives[l.id] == l {
			w.fail(durable, "workflow %q outlives its deletion", l.id)
		}
	case *pb.ListEventsResponse:
		for i, e := range reply.GetEvents() {
			if i >= len(l.hashes) || journal.Hash(e.GetHash()) != l.hashes[i] {
				w.fail(appendOnly, "workflow %q lists another event %d than before", l.id, i+1)
			}
		}
	case *pb.ListWorkflowsResponse:
		existing := slices.DeleteFunc(w.workflows(), func(id string) bool { return w.lives[id].head.Sequence == 0 })
		if len(reply.GetWorkflows()) != len(existing) || len(reply.GetDamagedWorkflowIds()) > 0 {
			w.fail(derived, "the workflows are %q, and the list is %v", existing, reply)
		}
		for _, summary := range reply.GetWorkflows() {
			w.showSummary(summary)
		}
	}
}
