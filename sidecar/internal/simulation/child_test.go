package simulation

import (
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// childID is the one ID that every parent wants for its child.
const childID = "child"

const spawnStep = "spawn"

const (
	childAwaited  = "a parent gets its child's outcome"
	childRefused  = "a child's ID is taken"
	childCanceled = "a child is canceled with its parent"
	childSpared   = "a detached child outlives its canceled parent"
)

func init() {
	register(feature{
		operations: []operation{{"an operator cancels a parent", 60, func(w *world) bool {
			parent := part[birth](w.lives[childID].parts).parent
			if parent == nil || w.lives[parent.id] != parent || part[fate](w.lives[childID].parts).ended {
				return false
			} else if !part[family](parent.parts).detached && w.chance(85) {
				return false // most live to get their child's outcome
			}
			w.send(message{request: &pb.CancelWorkflowRequest{WorkflowId: parent.id}})
			if w.chance(50) { // before the child ends of its own accord
				w.catchUp(5 * time.Second)
			}
			return true
		}}},
		moves: []move{
			{"an agent starts a child", 30, func(w *world, a *agent) bool {
				free := w.lives[childID].head.Sequence == 0
				return (free || w.chance(5)) && a.wait(w, spawnStep, &pb.BeginStepRequest{Wait: &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{
					WorkflowId: childID,
					Name:       workflowName,
					Input:      inputOf(childID),
					Detached:   w.chance(40),
					Budgets:    w.someBudgets(),
				}}})
			}},
			{"a child comes to its end", 20, func(w *world, a *agent) bool { return a.life.id == childID && closeWorkflow(w, a) }},
			{"an agent awaits a child", 20, func(w *world, a *agent) bool {
				f := part[family](a.life.parts)
				return (f.child != nil || f.heard != journal.Hash{}) &&
					a.wait(w, "join", &pb.BeginStepRequest{Wait: &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: childID}}})
			}},
		},
		witness:  witnessFamily,
		caughtUp: checkFamily,
		expects:  []string{childAwaited, childRefused, childCanceled, childSpared},
	})
}

// A family is a workflow as a parent.
type family struct {
	child    *life
	detached bool
	// disowned is whether a rewind has set aside the step that started the child.
	disowned bool
	// heard is the child's outcome as it was last reported.
	heard journal.Hash
}

// A birth is a workflow as a child.
type birth struct{ parent *life }

// A fate is how a workflow has ended. Times are turns.
type fate struct {
	ended             bool
	outcomes          []journal.Hash
	canceled, resumed int
}

func witnessFamily(w *world, l *life, e txn.Event) {
	f, end := part[family](l.parts), part[fate](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_WorkflowCreated:
		if named := kind.WorkflowCreated.GetParent(); named != nil {
			parent := w.lives[named.GetWorkflowId()]
			if part[family](parent.parts).child != nil || table[waits](parent.parts)[named.GetStepId()].GetStartChild() == nil {
				w.fail(kinship, "workflow %q is given a child that it has had, or did not ask for", parent.id)
			}
			part[family](parent.parts).child, part[birth](l.parts).parent = l, parent
		}
	case *pb.Change_StepWaiting:
		if start := kind.StepWaiting.GetStartChild(); start != nil {
			f.detached = start.GetDetached()
		}
	case *pb.Change_StepFinished:
		witnessChildStep(w, l, e)
	case *pb.Change_ChildChanged:
		if o := part[origin](l.parts); o.copying {
			f.heard = e.Payload.SHA256
			if f.heard != part[family](o.original(w).parts).heard {
				w.fail(faithful, "the fork hears of an outcome that its original has not")
			}
		} else if f.heard = e.Payload.SHA256; f.child == nil ||
			f.heard != (journal.Hash{}) && !slices.Contains(part[fate](f.child.parts).outcomes, f.heard) {
			w.fail(kinship, "workflow %q hears of an outcome that no child of its own had", l.id)
		}
	case *pb.Change_WorkflowResumed:
		end.ended, end.resumed = false, w.turn
	case *pb.Change_WorkflowEnded:
		end.ended, end.outcomes = true, append(end.outcomes, e.Payload.SHA256)
		if kind.WorkflowEnded.GetState() == pb.WorkflowState_WORKFLOW_STATE_CANCELED {
			end.canceled = w.turn
		}
		if parent := part[birth](l.parts).parent; e.Actor == txn.SidecarActor && !slices.Contains(w.holders, l.id) {
			w.saw(childCanceled)
			if parent == nil || part[fate](parent.parts).canceled == 0 || part[family](parent.parts).detached {
				w.fail(kinship, "the sidecar ended workflow %q, which no canceled parent holds", l.id)
			}
		}
	}
}

func witnessChildStep(w *world, l *life, e txn.Event) {
	f := part[family](l.parts)
	switch e.Change.GetStepFinished().GetClaim().GetKind() {
	case pb.StepKind_STEP_KIND_START_CHILD:
		failed := e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_ERROR
		if failed != (f.child == nil || f.disowned) {
			w.fail(kinship, "the start in workflow %q has failed: %t; it has a child: %t", l.id, failed, f.child != nil)
		} else if failed {
			w.saw(childRefused)
		}
	case pb.StepKind_STEP_KIND_AWAIT_CHILD:
		w.saw(childAwaited)
		if e.Payload.SHA256 != f.heard {
			w.fail(kinship, "workflow %q got another outcome than its child's", l.id)
		}
	default:
	}
}

func checkFamily(w *world, l *life) {
	for step, wait := range table[waits](l.parts) {
		if wait.GetStartChild() != nil || wait.GetAwaitChild() != "" && part[fate](part[family](l.parts).child.parts).ended {
			w.fail(kinship, "step %q of workflow %q still waits for its child", step, l.id)
		}
	}
	parent, own := part[birth](l.parts).parent, part[fate](l.parts)
	if parent == nil || own.ended || part[fate](parent.parts).canceled <= own.resumed {
		return
	}
	w.saw(childSpared)
	if !part[family](parent.parts).detached {
		w.fail(kinship, "workflow %q outlives its canceled parent", l.id)
	}
}
