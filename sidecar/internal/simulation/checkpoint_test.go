package simulation

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	loopID    = "loop"
	indexName = "index"

	markReplayed = "a checkpoint replays"
	savedUnowned = "a checkpoint is saved with no lease"
	savedInPairs = "a checkpoint is saved with a follower"
	passedOver   = "a load passes over a checkpoint in doubt"
	loopResumed  = "a loop resumes at a later turn"
)

func init() {
	register(feature{
		operations: []operation{
			{"an agent with no lease saves", 20, saveUnowned},
			{"a checkpoint is loaded", 20, func(w *world) bool {
				l := w.lives[pick(w, w.ids...)]
				if len(*part[checkpoints](l.parts)) == 0 && w.chance(90) {
					return false
				}
				w.send(message{request: &pb.LoadCheckpointRequest{WorkflowId: l.id, LoopId: pick(w, "", loopID)}})
				return true
			}},
		},
		moves:   []move{{"an agent saves a checkpoint", 22, saveCheckpoint}},
		witness: witnessCheckpoint,
		judge:   judgeCheckpoint,
		summary: func(w *world, l *life, s *pb.Workflow) {
			if want := part[checkpoints](l.parts).newest().number; s.GetCheckpoint() != want {
				w.fail(resumable, "workflow %q shows checkpoint %d, and its newest is %d", l.id, s.GetCheckpoint(), want)
			}
		},
		audit: func(w *world, l *life) {
			if len(*part[checkpoints](l.parts)) > 0 {
				w.deliver(message{request: &pb.LoadCheckpointRequest{WorkflowId: l.id}})
			}
		},
		expects: []string{markReplayed, savedUnowned, savedInPairs, passedOver, loopResumed},
	})
}

// A checkpoint is the model of one that is not set aside.
type checkpoint struct {
	*pb.CheckpointSaved
	number    uint32
	step      string
	sequence  uint64
	state     journal.Hash
	created   time.Time
	evidence  []string
	audit     *pb.CheckpointAudited
	snapshots map[string]journal.Hash
	notes     []journal.Hash
}

// checkpoints are oldest first.
type checkpoints []*checkpoint

// last returns the newest that matches, or else one with the number 0.
func (all checkpoints) last(match func(*checkpoint) bool) *checkpoint {
	for _, c := range slices.Backward(all) {
		if match(c) {
			return c
		}
	}
	return &checkpoint{}
}

func (all checkpoints) newest() *checkpoint { return all.last(func(*checkpoint) bool { return true }) }

func (all checkpoints) numbered(n uint32) *checkpoint {
	return all.last(func(c *checkpoint) bool { return c.number == n })
}

func (all checkpoints) named(name string) *checkpoint {
	return all.last(func(c *checkpoint) bool { return c.GetName() == name })
}

func (c *checkpoint) ref() string { return strconv.Itoa(int(c.number)) }

func (w *world) saving(name string) *pb.SaveCheckpointRequest {
	return &pb.SaveCheckpointRequest{
		Name:     name,
		State:    w.value(),
		Evidence: w.someEvidence(),
		ValidFor: durationpb.New(pick(w, 0, 0, 0, time.Minute)),
	}
}

func saveCheckpoint(w *world, a *agent) bool {
	req, all := w.saving(pick(w, "draft", milestone)), part[checkpoints](a.life.parts)
	req.Lease, req.StepId = a.lease, req.GetName()+pick(w, "", "#2")
	if w.chance(30) {
		req.Name, req.Turn = loopID, &pb.Turn{LoopId: loopID}
		if before := all.last(func(c *checkpoint) bool { return c.GetTurn() != nil }); before.number != 0 {
			req.Turn.Number = min(before.GetTurn().GetNumber()+1, 3)
		}
		req.StepId = fmt.Sprint(loopID, "/", req.GetTurn().GetNumber())
	}
	if table[timeline](a.life.parts)[req.GetStepId()].ended != 0 {
		return w.chance(15) && a.call(w, req, nil)
	}
	if w.chance(50) && (len(*part[attempts](a.parts)) == 0 || w.chance(20)) {
		req.Snapshots = w.snapshots(a.life, environments[:pick(w, 1, 2)]...)
	}
	return a.call(w, req, nil)
}

func saveUnowned(w *world) bool {
	l := w.lives[pick(w, w.ids...)]
	p := part[posting](l.parts)
	if p.owned && w.chance(90) || isReserved(l.id) && l.head.Sequence == 0 {
		return false
	}
	req := w.saving(pick(w, "draft", milestone))
	req.WorkflowId, req.RequestId, req.Complete = l.id, w.unique(), p.nameless || w.chance(10)
	if w.chance(30) {
		req.IfNewest = new(part[checkpoints](l.parts).newest().number)
	} else if !req.GetComplete() && w.chance(50) {
		req.IfNewest = new(uint32(math.MaxUint32))
		req.IfRequestIds = map[string]string{indexName: part[checkpoints](l.parts).named(indexName).GetRequestId()}
		req.Follower = &pb.Follower{Name: indexName, State: inputOf(req.GetRequestId())}
	}
	w.send(message{request: req})
	return true
}

func witnessCheckpoint(w *world, l *life, e txn.Event) {
	saved, all := e.Change.GetCheckpointSaved(), part[checkpoints](l.parts)
	if saved == nil {
		return
	}
	c := &checkpoint{
		CheckpointSaved: saved, number: saved.GetCheckpoint(), step: saved.GetClaim().GetStepId(), sequence: e.Sequence,
		state: e.Payload.SHA256, created: e.Time, snapshots: map[string]journal.Hash{},
	}
	if saved.GetCreateTime() != nil {
		c.created = saved.GetCreateTime().AsTime()
	}
	if slices.ContainsFunc(l.changes[:e.Sequence-1],
		func(earlier *pb.Change) bool { return earlier.GetCheckpointSaved().GetCheckpoint() >= c.number }) {
		w.fail(resumable, "workflow %q goes back to the checkpoint number %d", l.id, c.number)
	} else if table[timeline](l.parts)[c.step].ended != 0 {
		w.fail(recorded, "checkpoint %q is saved again", c.step)
	}
	*all = append(*all, c)
	w.offer(l, c.step, c.state)
}

func judgeCheckpoint(w *world, d *delivery) {
	switch req := d.request.(type) {
	case *pb.SaveCheckpointRequest:
		judgeSave(w, d, req)
	case *pb.LoadCheckpointRequest:
		judgeLoad(w, d, req)
	}
}

func judgeSave(w *world, d *delivery, req *pb.SaveCheckpointRequest) {
	all := *part[checkpoints](d.life.parts)
	saved := d.wrote(func(c *pb.Change) bool { return c.GetCheckpointSaved() != nil })
	if saved && req.GetFollower() != nil {
		judgePair(w, all, req)
	} else if c := all.newest(); saved {
		if c.state != digest(req.GetState(), nil) || len(c.snapshots) != len(req.GetSnapshots()) ||
			len(c.evidence) != len(req.GetEvidence()) {
			w.fail(resumable, "checkpoint %d is not all that was sent", c.number)
		} else if before := all[:len(all)-1].newest().number; req.IfNewest != nil && req.GetIfNewest() != before {
			w.fail(resumable, "checkpoint %d follows %d, and was to follow %d", c.number, before, req.GetIfNewest())
		} else if d.lease == "" {
			w.saw(savedUnowned)
		}
	}
	reply, ok := d.reply.(*pb.SaveCheckpointResponse)
	if !ok {
		return
	} else if d.lease == "" {
		if !table[applied](d.life.parts)[req.GetRequestId()] {
			w.fail(durable, "a checkpoint was acknowledged, and is not in the history")
		}
		return
	}
	c := all.last(func(c *checkpoint) bool { return c.step == req.GetStepId() })
	if c.number == 0 || reply.GetCheckpoint().GetNumber() != c.number {
		w.fail(resumable, "step %q is checkpoint %d, and the reply has %v", req.GetStepId(), c.number, reply)
	}
	if !slices.EqualFunc(reply.GetNotes(), c.notes, func(note string, h journal.Hash) bool { return digest(inputOf(note), nil) == h }) {
		w.fail(resumable, "checkpoint %d has %d notes, and shows %q", c.number, len(c.notes), reply.GetNotes())
	}
	if !saved {
		w.saw(markReplayed)
	}
}

// judgePair checks a save that has just written a checkpoint and its follower.
func judgePair(w *world, all checkpoints, req *pb.SaveCheckpointRequest) {
	if len(all) < 2 {
		w.fail(resumable, "checkpoint %d is saved without its follower", all.newest().number)
		return
	}
	first, second := all[len(all)-2], all[len(all)-1]
	if first.state != digest(req.GetState(), nil) || second.state != digest(req.GetFollower().GetState(), nil) {
		w.fail(resumable, "checkpoints %d and %d are not the pair that was sent", first.number, second.number)
	}
	before, expected := all[:len(all)-2].named(indexName), req.GetIfRequestIds()[indexName]
	if before.GetRequestId() != expected || expected == "" && before.number != 0 {
		w.fail(resumable, "checkpoint %d follows request %q, and was to follow %q", second.number, before.GetRequestId(), expected)
	}
	w.saw(savedInPairs)
}

func judgeLoad(w *world, d *delivery, req *pb.LoadCheckpointRequest) {
	l, all := d.life, part[checkpoints](d.life.parts)
	if d.unknown() || part[origin](l.parts).copying {
		return
	} else if len(part[restoration](l.parts).pending) > 0 && req.GetLoopId() == "" {
		if reason(d.err) != pb.Reason_REASON_RESTORING {
			w.fail(resumable, "workflow %q has yet to be restored, and a load gives %v", l.id, d.err)
		}
		return
	}
	want := all.last(func(c *checkpoint) bool {
		if req.GetLoopId() != "" {
			return c.GetTurn() != nil
		}
		return w.trust(l, c) == captured || w.trust(l, c) == verified
	})
	reply, _ := d.reply.(*pb.LoadCheckpointResponse)
	switch got := reply.GetCheckpoint(); {
	case got.GetNumber() != want.number, reason(d.err) == pb.Reason_REASON_NOT_FOUND && len(*all) > 0:
		w.fail(resumable, "workflow %q should load checkpoint %d, and gives %v %v", l.id, want.number, got, d.err)
	case got == nil:
	case digest(reply.GetState(), nil) != want.state || got.GetState() != w.trust(l, want):
		w.fail(resumable, "checkpoint %d, which is %v, loads changed", want.number, w.trust(l, want))
	case req.GetLoopId() != "" && got.GetTurn().GetNumber() > 0:
		w.saw(loopResumed)
	case req.GetLoopId() == "" && want != all.newest():
		w.saw(passedOver)
	}
}
