package client

import (
	"context"
	"sync"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// maxReplayBytes bounds the outcomes that are read ahead of the code.
const maxReplayBytes = 16 << 20

// A replay reads recorded outcomes ahead of the code, a page at a time, so that
// a replayed step costs no call. It is only a cache: for a step that it lacks,
// for whatever reason, BeginStep has the last word. A nil replay lacks them all.
type replay struct {
	mu      sync.Mutex
	steps   map[string]*pb.RecordedStep
	bytes   int
	over    bool
	changed chan struct{} // closed when a page arrives or room is made
}

func startReplay(x *execution) *replay {
	r := &replay{steps: map[string]*pb.RecordedStep{}, changed: make(chan struct{})}
	x.spawn(func() {
		for from := uint64(0); r.wait(x.held, func() bool { return !r.full() }); {
			req := &pb.ReadOutcomesRequest{Lease: x.lease, FromSequence: from}
			reply, _ := x.c.call(x.held, &pb.Call{Request: &pb.Call_ReadOutcomes{ReadOutcomes: req}})
			page := reply.GetReadOutcomes() // an error is an empty last page
			r.add(page)
			if from = page.GetNextSequence(); from == 0 {
				return
			}
		}
	})
	return r
}

func (r *replay) full() bool { return r.bytes >= maxReplayBytes }

func weight(s *pb.RecordedStep) int {
	const overhead = 300
	o := s.GetOutcome()
	return overhead + len(s.GetStepId()) + len(o.GetResult().GetJson()) + len(o.GetResult().GetData()) + len(o.GetError().GetMessage())
}

func (r *replay) signal() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// wait calls done with the lock held until it returns true, or ctx is done.
func (r *replay) wait(ctx context.Context, done func() bool) bool {
	for {
		r.mu.Lock()
		ok, changed := done(), r.changed
		r.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (r *replay) add(page *pb.ReadOutcomesResponse) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range page.GetSteps() {
		r.steps[s.GetStepId()] = s
		r.bytes += weight(s)
	}
	r.over = page.GetNextSequence() == 0
	r.signal()
}

// take returns a step's outcome, waiting while a page to come may have it.
func (r *replay) take(ctx context.Context, id string) (found *pb.RecordedStep) {
	if r == nil {
		return nil
	}
	r.wait(ctx, func() bool {
		if found = r.steps[id]; found == nil {
			return r.over || r.full()
		}
		wasFull := r.full()
		delete(r.steps, id)
		if r.bytes -= weight(found); wasFull && !r.full() {
			r.signal()
		}
		return true
	})
	return found
}

// fellBehind is called when BeginStep had an outcome that the cache lacked. If
// the cache is full, it is of steps that the code has passed by. An outcome that
// pages may leave out is no sign of that.
func (r *replay) fellBehind(missed *pb.Outcome) {
	v := missed.GetResult()
	if r == nil || v == nil || v.GetBlob() != nil || len(v.GetJson())+len(v.GetData()) > limit.PagedValue {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.full() && !r.over {
		clear(r.steps)
		r.bytes = 0
		r.signal()
	}
}
