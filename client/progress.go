package client

import (
	"context"
	"sync"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

const (
	// progressEvery is the least time between two reports of one execution.
	progressEvery = 100 * time.Millisecond
	// progressGrace is how long the last report may hold up a shutdown.
	progressGrace = time.Second
)

// Progress reports that done units of work out of total are finished. The commands "stepkeep
// status" and "stepkeep watch" show the report. total is 0 if it is unknown, and note may be empty.
//
// Progress does not block. If reports come in quick succession or during a replay, only the last is
// recorded. It fails only outside a workflow.
func Progress(ctx context.Context, done, total int, note string) error {
	p := positionOf(ctx)
	if p == nil {
		return invalid("Progress is outside any workflow; give it the context that Execute passes to its function")
	}
	p.frame.x.progress.update(func(p *progress) {
		p.latest = &pb.Progress{Done: uint64(max(done, 0)), Total: uint64(max(total, 0)), Note: limit.Clip(note, limit.Name)}
	})
	return nil
}

// progress sends an execution's reports, one at a time.
type progress struct {
	x *execution
	// sendMu is held during a send, so that reports arrive in order.
	sendMu sync.Mutex

	mu      sync.Mutex
	latest  *pb.Progress // not yet sent
	live    bool         // the replay is over
	sending bool
}

// update applies a change under the lock, and then starts to send the latest report if that is due.
func (p *progress) update(change func(*progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p)
	if p.live && p.latest != nil && !p.sending {
		p.sending = true
		p.x.spawn(func() {
			p.send()
			err := sleep(p.x.leaseCtx, progressEvery)
			if err == nil {
				p.update(func(p *progress) { p.sending = false })
			}
		})
	}
}

func (p *progress) isLive() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.live
}

// goLive notes that the replay is over, so that reports are sent from now on.
func (p *progress) goLive() { p.update(func(p *progress) { p.live = true }) }

// flush sends the last report, before the workflow is closed. It sends none if a replay was cut
// short, since that report would be older than the one on record.
func (p *progress) flush() {
	p.mu.Lock()
	current := p.live || p.x.halted() == nil && p.x.ctx.Err() == nil
	unsent := p.latest != nil || p.sending
	p.mu.Unlock()
	if !current || !unsent {
		return
	}
	sending, sent := context.WithCancel(p.x.leaseCtx)
	p.x.spawn(func() {
		defer sent()
		p.send()
	})
	select {
	case <-sending.Done():
	case <-p.x.ctx.Done():
		_ = sleep(sending, progressGrace)
	}
}

func (p *progress) send() {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	p.mu.Lock()
	req := &pb.ReportProgressRequest{Lease: p.x.lease, Progress: p.latest, Serial: p.x.serials.Add(1)}
	p.latest = nil
	p.mu.Unlock()
	if req.GetProgress() != nil {
		// Whatever refuses this will refuse the next step too.
		_, _ = p.x.c.call(p.x.leaseCtx, &pb.Call{Request: &pb.Call_ReportProgress{ReportProgress: req}})
	}
}
