package engine

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The bounds of a page of any list.
const (
	defaultPageSize = 100
	maxPageSize     = 1000
	maxPageBytes    = 1 << 20
	// maxPageScan is how many records a filter may pass over for one page.
	maxPageScan = 5000
)

// A page counts what goes into a reply.
type page struct{ room, bytes int }

func newPage(size uint32) *page {
	return &page{room: int(min(cmp.Or(size, defaultPageSize), maxPageSize))}
}

func (p *page) add(m proto.Message) { p.room, p.bytes = p.room-1, p.bytes+proto.Size(m) }
func (p *page) full() bool          { return p.room == 0 || p.bytes >= maxPageBytes }

func badToken() error {
	return refusal.New(pb.Reason_REASON_INVALID, "page_token is malformed; pass next_page_token as it came, or nothing for the first page")
}

func parseSequence(token string) (uint64, error) {
	sequence, err := strconv.ParseUint(cmp.Or(token, "1"), 10, 64)
	if err != nil {
		return 0, badToken()
	}
	return sequence, nil
}

// view reads a workflow from a snapshot, outside its turn.
func view[R any](ctx context.Context, e *Engine, id string, read func(*workflow.Tx, *source) (R, error)) (R, error) {
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		var none R
		return none, explain(id, err)
	}
	defer snapshot.Close()
	return viewIn(ctx, e, snapshot, id, read)
}

func viewIn[R any](ctx context.Context, e *Engine, r journal.Reader, id string, read func(*workflow.Tx, *source) (R, error)) (R, error) {
	var none R
	src := newSource(ctx, e.store, r, id, Caller{})
	state, err := workflow.Load(id, &src, nil)
	if err != nil {
		return none, explain(id, err)
	}
	if state.Sequence() == 0 {
		if head, err := r.Head(ctx, id); err != nil {
			return none, explain(id, err)
		} else if head.Sequence != 0 {
			return none, explain(id, errDisagrees)
		}
	}
	tx := state.Begin(&src, e.store.Now(), "")
	reply, err := read(tx, &src)
	if err := cmp.Or(tx.Err(), err); err != nil {
		return none, explain(id, err)
	}
	return reply, nil
}

// inspect is view for an operator, who should see a step that has just begun.
func inspect[R any](ctx context.Context, e *Engine, id string, read func(*workflow.Tx, *source) (R, error)) (R, error) {
	s := e.acquire(id)
	defer e.release(s)
	if s.claimed.Load() {
		e.background(ctx, id, (*workflow.Tx).JournalClaims)
	}
	return view(ctx, e, id, func(tx *workflow.Tx, src *source) (R, error) {
		if err := tx.Exists(); err != nil {
			var none R
			return none, err
		}
		return read(tx, src)
	})
}

// GetWorkflow returns a workflow with its values.
func (e *Engine) GetWorkflow(ctx context.Context, _ Caller, req *pb.GetWorkflowRequest) (*pb.GetWorkflowResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *source) (*pb.GetWorkflowResponse, error) {
		resp, err := tx.GetWorkflow()
		e.noteWorkers(resp.GetWorkflow())
		return resp, err
	})
}

// GetStep returns a step with its values.
func (e *Engine) GetStep(ctx context.Context, _ Caller, req *pb.GetStepRequest) (*pb.GetStepResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *source) (*pb.GetStepResponse, error) { return tx.GetStep(req) })
}

// ListSteps returns a page of steps. It walks the history, which has their order.
func (e *Engine) ListSteps(ctx context.Context, _ Caller, req *pb.ListStepsRequest) (*pb.ListStepsResponse, error) {
	first, err := parseSequence(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, src *source) (*pb.ListStepsResponse, error) {
		resp, p := &pb.ListStepsResponse{}, newPage(req.GetPageSize())
		for event, err := range src.events(first, tx.Sequence()) {
			if err != nil {
				return nil, err
			}
			step := tx.FirstRecordedBy(event.Event)
			listed := step != nil && step.GetState() == cmp.Or(req.GetState(), step.GetState()) && (req.GetIncludeSetAside() || !step.GetSetAside())
			if listed && p.full() || event.Sequence-first >= maxPageScan {
				resp.NextPageToken = strconv.FormatUint(event.Sequence, 10)
				break
			}
			if listed {
				resp.Steps = append(resp.Steps, step)
				p.add(step)
			}
		}
		return resp, nil
	})
}

// ListEvents returns a page of history.
func (e *Engine) ListEvents(ctx context.Context, _ Caller, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	first, err := parseSequence(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, src *source) (*pb.ListEventsResponse, error) {
		events, err := src.listEvents(first, tx.Sequence(), newPage(req.GetPageSize()))
		resp := &pb.ListEventsResponse{Events: events}
		if next := max(first, 1) + uint64(len(events)); next <= tx.Sequence() {
			resp.NextPageToken = strconv.FormatUint(next, 10)
		}
		return resp, err
	})
}

// listEvents fills a page. One that meets damage ends there, and the next fails.
func (s *source) listEvents(first, last uint64, p *page) ([]*pb.Event, error) {
	var events []*pb.Event
	for e, err := range s.events(first, last) {
		if err != nil && len(events) == 0 {
			return nil, err
		} else if err != nil {
			break
		}
		listed := e.listed()
		events = append(events, listed)
		p.add(listed)
		if p.full() {
			break
		}
	}
	return events, nil
}

func (e storedEvent) listed() *pb.Event {
	hash := e.record.Head().Hash
	listed := &pb.Event{
		Sequence: e.Sequence, Time: timestamppb.New(e.Time), Actor: e.Actor, Version: e.Version, Hash: hash[:],
		Change: workflow.Listed(e.Change), PayloadKind: e.Payload.Kind, PayloadSize: e.Payload.Size,
	}
	if e.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		listed.PayloadSha256 = e.Payload.SHA256[:]
	}
	return listed
}

// WatchWorkflow sends a workflow's news until it ends. A slow watcher holds up
// nothing: it reads the history at its own pace.
func (e *Engine) WatchWorkflow(ctx context.Context, req *pb.WatchWorkflowRequest, send func(*pb.WatchWorkflowResponse) error) error {
	id, next, incarnation := req.GetWorkflowId(), req.GetFromSequence(), ""
	return e.await(ctx, id, func() (bool, time.Time, error) {
		for {
			first, ended := incarnation == "", false
			news, err := view(ctx, e, id, func(tx *workflow.Tx, src *source) (*pb.WatchWorkflowResponse, error) {
				if first {
					incarnation, next = tx.Incarnation(), cmp.Or(next, tx.Sequence()+1)
				} else if tx.Incarnation() != incarnation {
					return nil, refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q was deleted", id)
				}
				ended = tx.Ended()
				events, err := src.listEvents(next, tx.Sequence(), newPage(maxPageSize))
				return &pb.WatchWorkflowResponse{Workflow: tx.Summary(), Events: events}, cmp.Or(tx.Exists(), err)
			})
			if err == nil && (first || len(news.GetEvents()) > 0) {
				err = send(news)
			}
			next += uint64(len(news.GetEvents()))
			if err != nil || next > news.GetWorkflow().GetSequence() {
				return !ended, time.Time{}, err
			}
		}
	})
}
