package simulation

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	requestLost = "fault: a request is lost"
	replyLost   = "fault: a reply is lost"
)

func init() {
	register(feature{
		operations: []operation{{"fault: a request arrives late", 50, deliverStray}},
		judge:      judgeRefusal,
		expects:    []string{requestLost, replyLost},
	})
}

// A message is a request for any unary RPC, on its way.
type message struct {
	request proto.Message
	stream  *engine.Session
}

// A delivery is a request that reached the sidecar, and what came of it.
type delivery struct {
	result
	request proto.Message
	// reply is nil if there is an error, which a crash is too.
	reply proto.Message
	err   error
	// life is the workflow as it was addressed, and nil if the request names none.
	life  *life
	lease string
	// changes are the events that it added, whatever it answered.
	changes []*pb.Change
}

// wrote reports whether some event that it added matches.
func (d *delivery) wrote(match func(*pb.Change) bool) bool {
	return slices.ContainsFunc(d.changes, match)
}

// unknown reports whether a caller cannot tell what came of the request.
func (d *delivery) unknown() bool { return reason(d.err) == pb.Reason_REASON_UNAVAILABLE }

func reason(err error) pb.Reason {
	if r, ok := errors.AsType[*refusal.Error](err); ok {
		return r.Reason
	}
	return pb.Reason_REASON_UNSPECIFIED
}

// strays are copies of requests that are still somewhere in the network.
type strays []message

// send returns the delivery if the caller hears an answer, and otherwise nil.
func (w *world) send(m message) *delivery {
	if s := part[strays](w.parts); w.fault(120) {
		*s = append(*s, m)
	}
	if w.fault(40) {
		w.saw(requestLost)
		return nil
	}
	d := w.deliver(m)
	if w.fault(60) {
		w.suffer(replyLost)
		return nil
	} else if d.unknown() {
		return nil
	}
	return d
}

func deliverStray(w *world) bool {
	s := part[strays](w.parts)
	if len(*s) == 0 {
		return false
	}
	i := len(*s) - 1 - w.random.IntN(min(len(*s), pick(w, 2, 5, 50)))
	m := (*s)[i]
	*s = slices.Delete(*s, i, i+1)
	w.note("a stray arrives")
	w.deliver(m)
	return true
}

// deliver hands a request to the engine, and the outcome to the model.
func (w *world) deliver(m message) *delivery {
	d := &delivery{request: m.request}
	switch req := m.request.(type) {
	case *pb.WriteMemoryRequest:
		w.expectHolder(req)
	case interface{ GetWorkflowId() string }:
		d.life = w.lives[req.GetWorkflowId()]
	case interface{ GetApprovalId() string }:
		d.life = table[approvals](w.parts)[req.GetApprovalId()].life
	}
	if req, ok := m.request.(interface{ GetLease() string }); ok && req.GetLease() != "" {
		lease, err := workflow.ParseLease(req.GetLease())
		w.must(protocol, err)
		d.lease, d.life = lease.Token, w.lives[lease.WorkflowID]
	}
	deleting, known := "", 0
	if req, ok := m.request.(*pb.DeleteWorkflowRequest); ok {
		deleting = req.GetWorkflowId()
	}
	if d.life != nil {
		known = len(d.life.changes)
	}
	caller, e := engine.Caller{Actor: "simulation"}, w.engine
	if w.streams[m.stream] != nil && !w.takesDetour() {
		caller.Session, e = m.stream, w.streams[m.stream]
	}

	d.result = w.perform(deleting, func() {
		d.reply, d.err = w.invokeAsSDK(e, caller, d.life, m.request)
		w.note("%s %s", rpcName(m.request), m.request)
		if d.err != nil {
			w.note("    %v: %v", reason(d.err), d.err)
		} else {
			w.note("    %s", d.reply)
		}
	})
	if d.crashed {
		d.reply, d.err = nil, refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar died")
	}
	if d.life != nil {
		d.changes = d.life.changes[known:]
	}
	for _, f := range features {
		if f.judge != nil {
			f.judge(w, d)
		}
	}
	if d.crashed {
		w.audit()
	}
	return d
}

func rpcName(request proto.Message) string {
	return strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request")
}

// invoke calls the engine's method for a request, so a new RPC needs nothing here.
func invoke(ctx context.Context, e *engine.Engine, c engine.Caller, request proto.Message) (proto.Message, error) {
	if req, ok := request.(*pb.AwaitWorkRequest); ok {
		return lookForWork(ctx, e, c, req)
	}
	out := reflect.ValueOf(e).MethodByName(rpcName(request)).Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(c),
		reflect.ValueOf(request)})
	if err, _ := out[1].Interface().(error); err != nil {
		return nil, err
	}
	return out[0].Interface().(proto.Message), nil
}

// mayBeInvalid reports whether a request's validity rests on the state that it finds.
func mayBeInvalid(request proto.Message) bool {
	names := func(c *pb.EffectChoices) bool { return len(c.GetKeep())+len(c.GetRedo()) > 0 }
	switch req := request.(type) {
	case *pb.SaveCheckpointRequest:
		return len(req.GetSnapshots()) > 0
	case *pb.RecordRestoreRequest:
		return req.GetSaved() != nil
	case *pb.AuditCheckpointRequest:
		return req.GetFinding().GetPassed() && len(req.GetFinding().GetEvidence()) == 0
	case *pb.RewindWorkflowRequest:
		return names(req.GetTerms().GetEffects())
	case *pb.RewindRequest:
		return names(req.GetTerms().GetEffects())
	case *pb.ForkWorkflowRequest:
		return names(req.GetEffects())
	}
	return false
}

func judgeRefusal(w *world, d *delivery) {
	switch reason(d.err) {
	case pb.Reason_REASON_UNSPECIFIED, pb.Reason_REASON_DAMAGED, pb.Reason_REASON_INTERNAL:
		w.must(protocol, d.err)
	case pb.Reason_REASON_INVALID:
		if !mayBeInvalid(d.request) {
			w.must(protocol, d.err)
		}
	case pb.Reason_REASON_UNAVAILABLE, pb.Reason_REASON_NO_SPACE:
		if !d.faulted && !d.crashed {
			w.fail(protocol, "with no fault: %v", d.err)
		}
	default:
	}
}
