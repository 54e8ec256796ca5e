package simulation

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	namespace = "notes"
	// forgetStep is the one step whose write may have nothing to do.
	forgetStep = "forget"

	stepWrites    = "a step writes to memory"
	directWrite   = "a write from outside takes effect"
	directHeld    = "a write from outside is held"
	stagedWrites  = "a staged write takes effect"
	baseMoved     = "a yes finds its base gone"
	writeConflict = "a write finds another version than it counts on"
)

func init() {
	register(feature{
		operations: []operation{
			{"memory is written from outside", 16, func(w *world) bool {
				write := w.someWrite(w.chance(15))
				w.send(message{request: &pb.WriteMemoryRequest{Write: write, RequestId: w.unique()}})
				return true
			}},
			{"an operator governs memory", 12, func(w *world) bool {
				w.send(message{request: &pb.GovernNamespaceRequest{Namespace: namespace, Governed: new(w.chance(60))}})
				return true
			}},
			{"memory is read", 8, func(w *world) bool {
				w.send(message{request: &pb.GetMemoryRequest{Namespace: namespace, Key: pick(w, "a", "ab")}})
				return true
			}},
		},
		moves: []move{{"an agent writes to memory", 12, func(w *world, a *agent) bool {
			step := pick(w, "note", "note#2", forgetStep)
			return a.wait(w, step, &pb.BeginStepRequest{
				InputHash: []byte{1},
				Wait:      &pb.BeginStepRequest_WriteMemory{WriteMemory: w.someWrite(step == forgetStep)},
			})
		}}},
		witness: func(w *world, _ *life, e txn.Event) {
			if m := part[memoryModel](w.parts); e.Change.GetGovernanceSet() != nil {
				m.governed = e.Change.GetGovernanceSet().GetGoverned()
			} else if written := e.Change.GetMemoryWritten(); written.GetMemory() != nil {
				m.unexplained = append(m.unexplained, e)
			} else if written != nil {
				m.noted = true
			}
		},
		judge:  judgeMemory,
		unread: checkWholeWrites,
		audit: func(w *world, l *life) {
			if l.id == w.ids[0] { // once for the world
				auditFeed(w)
			}
		},
		expects: []string{stepWrites, directWrite, directHeld, stagedWrites, baseMoved, writeConflict},
	})
}

// A version is what a key held. The JSON of a deletion is empty.
type version struct {
	key, json string
	// base is how many versions the key had before.
	base int
}

// memoryModel is the model of the namespace. Its values come from the requests.
type memoryModel struct {
	governed bool
	feed     []version
	// unexplained are the writes that no request has yet been found to have asked for.
	unexplained []txn.Event
	// noted is whether the latest request was recorded although it changed nothing.
	noted bool
}

type (
	// drafts holds what each approval would write.
	drafts map[string]version
	// requests holds the IDs of the writes from outside that were made or held.
	requests map[string]bool
)

func (m *memoryModel) versions(key string) []version {
	return slices.DeleteFunc(slices.Clone(m.feed), func(v version) bool { return v.key != key })
}

func (m *memoryModel) value(key string) string {
	if all := m.versions(key); len(all) > 0 {
		return all[len(all)-1].json
	}
	return ""
}

// draft returns what a write would make, and whether it may.
func (m *memoryModel) draft(write *pb.MemoryWrite) (version, bool) {
	all := m.versions(write.GetKey())
	v := version{write.GetKey(), write.GetJson(), len(all)}
	if n := int(write.GetRevertTo()); n > len(all) {
		return v, false
	} else if n > 0 {
		v.json = all[n-1].json
	}
	return v, write.IfVersion == nil || int(write.GetIfVersion()) == len(all) || write.GetIfVersion() == 0 && m.value(v.key) == ""
}

func (w *world) someWrite(takesAway bool) *pb.MemoryWrite {
	write := &pb.MemoryWrite{Namespace: namespace, Key: pick(w, "a", "ab"), ExpiresIn: w.patience()}
	n := uint64(len(part[memoryModel](w.parts).versions(write.GetKey())))
	switch {
	case !takesAway:
		write.Change = &pb.MemoryWrite_Json{Json: strconv.Quote(strings.Repeat(w.unique(), pick(w, 1, 1, 1, 500)))}
	case w.chance(50):
		write.Change = &pb.MemoryWrite_RevertTo{RevertTo: 1 + w.random.Uint64N(n+1)}
	default:
		write.Change = &pb.MemoryWrite_Delete{Delete: true}
	}
	if w.chance(30) {
		write.IfVersion = new(pick(w, n, n, 0))
	}
	return write
}

// expectHolder has the world watch the workflow that a request may create.
func (w *world) expectHolder(req *pb.WriteMemoryRequest) {
	if id := workflow.HolderID(req.GetWrite(), req.GetRequestId()); part[memoryModel](w.parts).governed && w.lives[id] == nil {
		w.holders, w.lives[id] = append(w.holders, id), newLife(id)
	}
}

func judgeMemory(w *world, d *delivery) {
	m := part[memoryModel](w.parts)
	switch req := d.request.(type) {
	case *pb.BeginStepRequest:
		if write := req.GetWriteMemory(); write != nil {
			if wrote, _ := judgeWrite(w, write); wrote {
				w.saw(stepWrites)
				w.affect(d.life, req.GetStepId())
			}
		}
	case *pb.WriteMemoryRequest:
		judgeDirect(w, d, req)
	case *pb.DecideApprovalRequest:
		judgeStaged(w, d, req)
	case *pb.GovernNamespaceRequest:
		if d.err == nil && m.governed != req.GetGoverned() {
			w.fail(durable, "a change of governance was acknowledged, and is not in the history")
		}
	case *pb.GetMemoryRequest:
		reply, _ := d.reply.(*pb.GetMemoryResponse)
		if got := reply.GetMemory(); !d.unknown() &&
			(got.GetJson() != m.value(req.GetKey()) || got != nil && int(got.GetVersion()) != len(m.versions(req.GetKey()))) {
			w.fail(remembered, "key %q reads as %v %v", req.GetKey(), got, d.err)
		}
	}
	if len(m.unexplained) > 0 {
		w.fail(remembered, "nothing called for %v", m.unexplained[0].Change)
	}
}

// explain takes the one write that a call has made, which must be v.
func (m *memoryModel) explain(w *world, v version) {
	e := m.unexplained[0]
	written, deleted := e.Change.GetMemoryWritten().GetMemory(), e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED
	if n := len(m.versions(v.key)); n != v.base || written.GetKey() != v.key || int(written.GetVersion()) != n+1 {
		w.fail(remembered, "key %q has %d versions, a write is based on %d, and the history gains %v", v.key, n, v.base, written)
	} else if deleted != (v.json == "") || !deleted && e.Payload.SHA256 != sha256.Sum256([]byte(v.json)) {
		w.fail(remembered, "key %q is given another value than was asked for", v.key)
	}
	m.feed, m.unexplained = append(m.feed, v), m.unexplained[1:]
}

// judgeWrite reports whether a write has just been made, or staged.
func judgeWrite(w *world, write *pb.MemoryWrite) (wrote, staged bool) {
	m, ids := part[memoryModel](w.parts), *part[asked](w.parts)
	v, allowed := m.draft(write)
	if len(ids) > 0 {
		id := ids[len(ids)-1]
		if _, known := table[drafts](w.parts)[id]; !known && table[approvals](w.parts)[id].GetApproval().GetKind() == memoryWrite {
			table[drafts](w.parts)[id], staged = v, true
		}
	}
	wrote = len(m.unexplained) > 0
	if (wrote || staged) && (!allowed || staged != m.governed || wrote == staged) {
		w.fail(consent, "a write that is allowed: %t, in a namespace that is governed: %t, was made: %t, and staged: %t",
			allowed, m.governed, wrote, staged)
	} else if wrote {
		m.explain(w, v)
	}
	return wrote, staged
}

func judgeDirect(w *world, d *delivery, req *pb.WriteMemoryRequest) {
	m, seen := part[memoryModel](w.parts), table[requests](w.parts)
	v, allowed := m.draft(req.GetWrite())
	idle := allowed && v.json == "" && m.value(v.key) == ""
	wrote, staged := judgeWrite(w, req.GetWrite())
	switch again := seen[req.GetRequestId()]; {
	case again && (wrote || staged || m.noted):
		w.fail(remembered, "a resent write was applied again")
	case m.noted && !idle:
		w.fail(remembered, "a write was recorded as changing nothing")
	case wrote:
		if reply, ok := d.reply.(*pb.WriteMemoryResponse); ok && int(reply.GetVersion()) != v.base+1 {
			w.fail(remembered, "version %d was written, and the reply is %v", v.base+1, reply)
		}
		w.saw(directWrite)
	case staged:
		w.saw(directHeld)
	case d.err == nil && !again && !idle:
		w.fail(durable, "a write was acknowledged, and is not in the history")
	case reason(d.err) == pb.Reason_REASON_CONFLICT:
		w.saw(writeConflict)
		if allowed || again {
			w.fail(remembered, "a write that may be made, or has been, is refused: %v", d.err)
		}
	}
	seen[req.GetRequestId()], m.noted = seen[req.GetRequestId()] || wrote || staged || m.noted, false
}

func judgeStaged(w *world, d *delivery, req *pb.DecideApprovalRequest) {
	m, a := part[memoryModel](w.parts), table[approvals](w.parts)[req.GetApprovalId()]
	v, ok := table[drafts](w.parts)[req.GetApprovalId()]
	if !ok || !d.wrote(func(c *pb.Change) bool { return c.GetApprovalSettled().GetApprovalId() == req.GetApprovalId() }) {
		return
	}
	switch a.state {
	case approved:
		if req.GetDecision() != pb.Decision_DECISION_APPROVE || len(m.unexplained) == 0 {
			w.fail(consent, "the decision is %v, and %d writes follow", req.GetDecision(), len(m.unexplained))
		}
		m.explain(w, v)
		w.affect(d.life, a.GetClaim().GetStepId())
		w.saw(stagedWrites)
	case stale:
		w.saw(baseMoved)
		if v.base == len(m.versions(v.key)) {
			w.fail(consent, "a yes is called stale, and its base stands")
		}
	default:
	}
}

// checkWholeWrites looks at what a store has beyond what the model has read: a
// write and its step are both there, or neither is.
func checkWholeWrites(w *world, r journal.Reader, deleting string) {
	type record struct {
		workflow, step string
		result         journal.Hash
	}
	var writes, steps []record
	for _, id := range w.logs() {
		l := w.lives[id]
		head, err := r.Head(w.ctx, id)
		w.must(durable, err)
		if head.Sequence <= l.head.Sequence || id == deleting {
			continue
		}
		inherited := part[origin](l.parts).copying
		for _, e := range w.events(r, id, l.head.Sequence+1, head.Sequence) {
			inherited = inherited || e.Change.GetEffectMet() != nil || e.Change.GetWorkflowCreated().GetOrigin() != nil
			claim, m := e.Change.GetStepFinished().GetClaim(), e.Change.GetMemoryWritten().GetMemory()
			if m.GetWorkflowId() != "" {
				writes = append(writes, record{m.GetWorkflowId(), m.GetStepId(),
					sha256.Sum256(fmt.Appendf(nil, `{"version":%d}`, m.GetVersion()))})
			} else if claim.GetKind() == pb.StepKind_STEP_KIND_WRITE_MEMORY && e.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_ERROR &&
				!inherited {
				steps = append(steps, record{id, claim.GetStepId(), e.Payload.SHA256})
			}
		}
	}
	if idle := len(writes) == 0 && len(steps) == 1 && steps[0].step == forgetStep; !idle && !slices.Equal(writes, steps) {
		w.fail(remembered, "the store has the writes %v, and the steps %v", writes, steps)
	}
}

// auditFeed follows the change feed from its start, and again from the middle.
func auditFeed(w *world) {
	want, after := part[memoryModel](w.parts).feed, uint64(0)
	for range 2 {
		var got []*pb.Memory
		w.must(remembered, w.engine.WatchMemory(w.ctx, engine.Caller{}, &pb.WatchMemoryRequest{Namespace: namespace, AfterSequence: after},
			func(news *pb.WatchMemoryResponse) error {
				got = append(got, news.GetChanges()...)
				return nil
			}))
		if !slices.EqualFunc(got, want, func(m *pb.Memory, v version) bool {
			return version{m.GetKey(), m.GetJson(), int(m.GetVersion()) - 1} == v
		}) {
			w.fail(remembered, "after %d the feed has %d changes, which are not the %d that were made", after, len(got), len(want))
		} else if len(got) > 0 {
			want, after = want[len(got)/2+1:], got[len(got)/2].GetSequence()
		}
	}
}
