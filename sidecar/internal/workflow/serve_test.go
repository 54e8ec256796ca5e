package workflow

import (
	"cmp"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// serve answers the RPCs that the engine does more for than call the rule of that
// name. A request from someone who has no lease names the story's workflow instead.
func (s *story) serve(who string, request proto.Message) (proto.Message, error) {
	lease, leased := s.leases[who]
	switch req := request.(type) {
	case *pb.SaveCheckpointRequest:
		if !leased {
			return answer(s, s.record, func(tx *Tx) (*pb.SaveCheckpointResponse, error) { return tx.SaveState(req, []byte(tx.ID)) })
		}
	case *pb.DeclarePlanRequest:
		return answer(s, s.record, func(tx *Tx) (*pb.DeclarePlanResponse, error) {
			if leased {
				return tx.DeclarePlan(lease, req)
			}
			return tx.DeclarePlanUnowned(req.GetPlan(), []byte(tx.ID))
		})
	case *pb.RecordRestoreRequest:
		return answer(s, s.record, func(tx *Tx) (*pb.RecordRestoreResponse, error) {
			if leased {
				return tx.RecordRestore(&lease, req)
			}
			return tx.RecordRestore(nil, req)
		})
	case *pb.GetLedgerRequest:
		return answer(s, s.record, func(tx *Tx) (*pb.GetLedgerResponse, error) { return tx.Ledger(), nil })
	case *pb.ForkWorkflowRequest:
		return s.fork(who, req)
	case *pb.GovernNamespaceRequest:
		return answerInNamespace(s, req.GetNamespace(), func(tx *memory.Tx) (*pb.GovernNamespaceResponse, error) { return tx.Govern(req) })
	case *pb.GetMemoryRequest:
		return answerInNamespace(s, req.GetNamespace(), func(tx *memory.Tx) (*pb.GetMemoryResponse, error) { return tx.GetMemory(req) })
	case *pb.WriteMemoryRequest: // its request_id is the ID of the workflow that would hold it
		holder := s.find(req.GetRequestId())
		resp, err := answerInNamespace(s, req.GetWrite().GetNamespace(), func(tx *memory.Tx) (*pb.WriteMemoryResponse, error) {
			return tx.WriteMemory(req.GetWrite(), holder.state.ID, holder.state.HoldsWrite())
		})
		if resp != nil || err != nil {
			return resp, err
		}
		return answer(s, holder, func(tx *Tx) (*pb.WriteMemoryResponse, error) { return tx.HoldWrite(req.GetWrite(), []byte(tx.ID)) })
	}
	return nil, errors.ErrUnsupported
}

func (s *story) child(does string) error {
	if does == "is created" {
		parent := s.state.Begin(s.store, s.now, "script")
		start := parent.ChildToStart(slices.Collect(parent.DueErrands())[0].GetStartChild())
		return s.decideOn(s.find("kid"), func(tx *Tx) { tx.CreateChild(start) })
	}
	return s.decide(func(tx *Tx) {
		parent := &pb.Parent{Incarnation: []byte(tx.Incarnation()), StepId: "start"}
		tx.ChildStarted(parent, true)
		if does == "ends" {
			tx.ApplyReport(&ChildReport{parent, &pb.ChildChanged{WorkflowId: "kid", ChildSequence: 1, State: stateCompleted}, txn.ValuePayload(nil)})
		}
	})
}

func answer[R any](s *story, r *record, rule func(*Tx) (R, error)) (reply R, refused error) {
	if err := s.decideOn(r, func(tx *Tx) { reply, refused = rule(tx) }); err != nil {
		return reply, err
	}
	return reply, refused
}

func answerInNamespace[R any](s *story, name string, rule func(*memory.Tx) (R, error)) (R, error) {
	namespace := s.find(memory.ID(name))
	tx := s.beginNamespace(namespace)
	reply, refused := rule(tx)
	return reply, cmp.Or(tx.Err(), namespace.commit(tx), refused)
}

// fork gives each event a commit of its own. The caller "dying" is cut off before the last.
func (s *story) fork(who string, req *pb.ForkWorkflowRequest) (*pb.ForkWorkflowResponse, error) {
	f, err := s.state.Begin(s.store, s.now, "script").Fork(req, []byte(req.GetForkId()))
	if err != nil {
		return nil, err
	} else if req.GetDryRun() {
		return &pb.ForkWorkflowResponse{Cut: f.Cut}, nil
	}
	to := s.find(req.GetForkId())
	copied, err := answer(s, to, func(tx *Tx) (*pb.ForkCopied, error) { return tx.BeginFork(f) })
	extend := func(copies []txn.Event, next *pb.ForkCopied) {
		if err == nil && !copied.GetComplete() {
			copied, err = answer(s, to, func(tx *Tx) (*pb.ForkCopied, error) {
				return next, tx.ExtendFork(f, copied.GetThroughSequence(), copies, next)
			})
		}
	}
	for _, e := range s.store.events[copied.GetThroughSequence():] {
		extend(f.Copy(e), &pb.ForkCopied{ThroughSequence: e.Sequence})
	}
	if who != "dying" {
		extend(f.Closing(), &pb.ForkCopied{ThroughSequence: s.state.Sequence(), Complete: true})
	}
	return &pb.ForkWorkflowResponse{Cut: f.Cut, Workflow: to.state.Summary()}, err
}
