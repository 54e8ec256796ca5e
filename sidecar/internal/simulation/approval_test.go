package simulation

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	pending  = pb.ApprovalState_APPROVAL_STATE_PENDING
	approved = pb.ApprovalState_APPROVAL_STATE_APPROVED
	denied   = pb.ApprovalState_APPROVAL_STATE_DENIED
	expired  = pb.ApprovalState_APPROVAL_STATE_EXPIRED
	stale    = pb.ApprovalState_APPROVAL_STATE_STALE

	gate   = pb.ApprovalKind_APPROVAL_KIND_GATE
	review = pb.ApprovalKind_APPROVAL_KIND_REVIEW

	memoryWrite = pb.ApprovalKind_APPROVAL_KIND_MEMORY

	gatePassed    = "a gated body runs"
	reviewResumed = "a held result is reviewed again"
	overruled     = "a second decision is refused"
)

func init() {
	expects := []string{gatePassed, reviewResumed, overruled}
	for n := 1; n < len(pb.ApprovalKind_name); n++ {
		expects = append(expects, "a yes to "+pb.ApprovalKind(n).String())
	}
	for n := int(approved); n < len(pb.ApprovalState_name); n++ {
		expects = append(expects, pb.ApprovalState(n).String())
	}
	register(feature{
		operations: []operation{
			{"a person decides", 50, decideApproval},
			{"a person lists approvals", 5, func(w *world) bool {
				w.send(message{request: &pb.ListApprovalsRequest{}})
				return true
			}},
		},
		moves: []move{
			{"an agent asks for approval", 6, func(w *world, a *agent) bool {
				return a.wait(w, pick(w, "ask", "race/person/ask"),
					&pb.BeginStepRequest{Wait: &pb.BeginStepRequest_Approval{Approval: w.terms(inputOf("refund"))}})
			}},
			{"an agent asks a question", 4, func(w *world, a *agent) bool {
				return a.wait(w, "question", &pb.BeginStepRequest{Wait: &pb.BeginStepRequest_Question{Question: w.terms(w.action())}})
			}},
		},
		witness: witnessApproval,
		judge:   judgeApproval,
		expects: expects,
	})
}

// An approval is the model of one request to a person.
type approval struct {
	*pb.StepWaiting
	life           *life
	state          pb.ApprovalState
	action, answer journal.Hash
	decided        time.Time
	setAside       bool
}

type (
	// approvals holds all that there have been, by ID, and asked the IDs in order.
	approvals map[string]*approval
	asked     []string
	// newest holds the newest approval of each step.
	newest map[string]*approval
	// held holds each result that has yet to pass review.
	held map[string]journal.Hash
)

// action is what the code asks to do, which a new version may change.
func (w *world) action() *pb.Value {
	if w.fault(40) {
		return inputOf("pay 900")
	}
	return inputOf("pay 100")
}

func (w *world) terms(action *pb.Value) *pb.ApprovalTerms {
	return &pb.ApprovalTerms{
		Action:    action,
		ExpiresIn: w.patience(),
		ValidFor:  durationpb.New(pick(w, 0, 100*time.Millisecond, time.Minute)),
	}
}

func decideApproval(w *world) bool {
	all := table[approvals](w.parts)
	ids := *part[asked](w.parts)
	ids = slices.Clone(ids[max(0, len(ids)-20):])
	if w.chance(85) {
		ids = slices.DeleteFunc(ids, func(id string) bool { return all[id].state != pending })
	}
	if len(ids) == 0 {
		return false
	}
	req := &pb.DecideApprovalRequest{ApprovalId: pick(w, ids...), Decision: pb.Decision_DECISION_DENY}
	if kind := all[req.GetApprovalId()].GetApproval().GetKind(); w.chance(70) {
		req.Decision = pb.Decision_DECISION_APPROVE
		if kind == pb.ApprovalKind_APPROVAL_KIND_QUESTION || kind == review && w.chance(50) {
			req.Answer = w.value()
		}
	}
	w.send(message{request: req})
	return true
}

func witnessApproval(w *world, l *life, e txn.Event) {
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_StepWaiting:
		if kind.StepWaiting.GetApproval() != nil {
			witnessAsked(w, &approval{StepWaiting: kind.StepWaiting, life: l, state: pending, action: e.Payload.SHA256})
		}
	case *pb.Change_ApprovalSettled:
		witnessSettled(w, e, table[approvals](w.parts)[kind.ApprovalSettled.GetApprovalId()])
	case *pb.Change_StepResolved:
		delete(table[held](l.parts), kind.StepResolved.GetStepId())
	case *pb.Change_StepFinished:
		step := kind.StepFinished.GetClaim().GetStepId()
		if table[waits](l.parts)[step].GetApproval() == nil {
			return
		}
		delete(table[held](l.parts), step)
		a := table[newest](l.parts)[step]
		want := a.answer
		if a.GetApproval().GetKind() == review {
			want = cmp.Or(a.answer, a.action)
		}
		if e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_ERROR {
			if a.state != denied && a.state != expired && (a.state != stale || a.GetApproval().GetKind() != memoryWrite) {
				w.fail(consent, "step %q failed, and its approval is %v", step, a.state)
			}
		} else if a.state != approved || cmp.Or(want, e.Payload.SHA256) != e.Payload.SHA256 {
			w.fail(consent, "step %q has a result that its approval, which is %v, did not give it", step, a.state)
		}
	case *pb.Change_WorkflowEnded:
		for _, a := range table[newest](l.parts) {
			if a.state == pending {
				w.fail(consent, "workflow %q has ended, and still asks for %v", l.id, a.GetApproval())
			}
		}
	}
}

func witnessAsked(w *world, a *approval) {
	id, step, results := a.GetApproval().GetApprovalId(), a.GetClaim().GetStepId(), table[held](a.life.parts)
	if table[approvals](w.parts)[id] != nil {
		w.fail(consent, "a second approval has the ID %s", id)
	}
	if result, ok := results[step]; ok {
		w.saw(reviewResumed)
		if result != a.action {
			w.fail(recorded, "the held result of step %q has changed", step)
		}
	} else if a.GetApproval().GetKind() == review {
		results[step] = a.action
	}
	table[approvals](w.parts)[id], table[newest](a.life.parts)[step] = a, a
	*part[asked](w.parts) = append(*part[asked](w.parts), id)
}

func witnessSettled(w *world, e txn.Event, a *approval) {
	state, from := e.Change.GetApprovalSettled().GetState(), pending
	switch state {
	case stale:
		if a.GetApproval().GetKind() != memoryWrite { // whose yes is used at once, or never
			from = approved
		}
	case expired:
		w.fires(e, a.GetDueTime())
	case approved, denied:
		if e.Actor == txn.SidecarActor || a.GetDueTime() != nil && !e.Time.Before(a.GetDueTime().AsTime()) {
			w.fail(consent, "%s decided at %v on %v", e.Actor, e.Time, a.StepWaiting)
		}
	default:
	}
	if a.state != from {
		w.fail(consent, "approval %s was %v, and is now %v", a.GetApproval().GetApprovalId(), a.state, state)
	}
	a.state, a.decided, a.answer = state, e.Time, e.Payload.SHA256
	w.saw(state.String())
	if state == approved {
		w.saw("a yes to " + a.GetApproval().GetKind().String())
	}
}

func judgeApproval(w *world, d *delivery) {
	all := table[approvals](w.parts)
	switch req := d.request.(type) {
	case *pb.BeginStepRequest:
		judgeBody(w, d, req)
	case *pb.FinishStepRequest:
		if d.wrote(func(c *pb.Change) bool { return c.GetStepWaiting() != nil }) &&
			table[held](d.life.parts)[req.GetStepId()] != digest(req.GetResult(), nil) {
			w.fail(consent, "step %q has another result under review than its body gave", req.GetStepId())
		}
	case *pb.DecideApprovalRequest:
		a, want, answer := all[req.GetApprovalId()], denied, journal.Hash{}
		if req.GetDecision() == pb.Decision_DECISION_APPROVE {
			want = approved
		}
		if req.GetAnswer() != nil {
			answer = digest(req.GetAnswer(), nil)
		}
		stands := a.state == want && a.answer == answer && !a.setAside
		if d.err == nil && !stands || reason(d.err) == pb.Reason_REASON_CONFLICT && (stands || a.state == pending) {
			w.fail(consent, "the decision was %v, the reply %v, and the approval is %v", want, d.err, a.state)
		} else if reason(d.err) == pb.Reason_REASON_CONFLICT {
			w.saw(overruled)
		}
	}
	if reply, ok := d.reply.(*pb.ListApprovalsResponse); ok {
		var listed []string
		for _, a := range reply.GetApprovals() {
			listed = append(listed, a.GetApprovalId())
		}
		for id, a := range all {
			if slices.Contains(listed, id) != (a.state == pending) {
				w.fail(derived, "approval %s is %v, and the pending ones are listed as %q", id, a.state, listed)
			}
		}
	}
}

// judgeBody checks a verdict that lets a body run.
func judgeBody(w *world, d *delivery, req *pb.BeginStepRequest) {
	if reply, _ := d.reply.(*pb.BeginStepResponse); reply.GetExecute() == nil {
		return
	}
	step := req.GetStepId()
	if part[fate](d.life.parts).ended {
		w.fail(protocol, "the body of step %q runs in a workflow that has ended", step)
	}
	if _, ok := table[held](d.life.parts)[step]; ok {
		w.fail(recorded, "the body of step %q runs again while its result is held", step)
	}
	if req.GetGate() == nil {
		return
	}
	a := table[newest](d.life.parts)[step]
	if a == nil || a.GetApproval().GetKind() != gate || a.state != approved || a.action != digest(req.GetGate().GetAction(), nil) {
		w.fail(consent, "the body of step %q runs with no yes to its action", step)
	}
	if lasts := a.GetApproval().GetValidFor().AsDuration(); lasts > 0 && !w.now.Before(a.decided.Add(lasts)) {
		w.fail(consent, "the body of step %q runs on a stale yes", step)
	}
	w.saw(gatePassed)
}
