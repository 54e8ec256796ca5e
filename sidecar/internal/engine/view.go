package engine

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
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

// view reads a log from a snapshot, with no lock.
func view[T txn.Tx, R any](ctx context.Context, e *Engine, id string, read func(T, *logs.Source) (R, error)) (R, error) {
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		var none R
		return none, logs.Explain(id, err)
	}
	defer snapshot.Close()
	return logs.View(ctx, e.store, snapshot, id, read)
}

// inspect is view for an operator, who should see even a step that has only just begun. It journals
// the claims that are in memory first, and refuses a workflow that does not exist.
func inspect[R any](ctx context.Context, e *Engine, id string, read func(*workflow.Tx, *logs.Source) (R, error)) (R, error) {
	s := e.acquire(id)
	defer e.release(s)
	if s.claimed.Load() {
		e.background(ctx, id, (*workflow.Tx).JournalClaims)
	}
	return view(ctx, e, id, func(tx *workflow.Tx, src *logs.Source) (R, error) {
		if err := tx.Exists(); err != nil {
			var none R
			return none, err
		}
		return read(tx, src)
	})
}

// GetWorkflow returns a workflow with its values.
func (e *Engine) GetWorkflow(ctx context.Context, _ Caller, req *pb.GetWorkflowRequest) (*pb.GetWorkflowResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *logs.Source) (*pb.GetWorkflowResponse, error) {
		resp, err := tx.GetWorkflow()
		e.dispatcher.NoteWorkers(resp.GetWorkflow())
		return resp, err
	})
}

// GetStep returns a step with its values.
func (e *Engine) GetStep(ctx context.Context, _ Caller, req *pb.GetStepRequest) (*pb.GetStepResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *logs.Source) (*pb.GetStepResponse, error) {
		return tx.GetStep(req)
	})
}

// ListSteps returns a page of steps. It walks the history, which has their order.
func (e *Engine) ListSteps(ctx context.Context, _ Caller, req *pb.ListStepsRequest) (*pb.ListStepsResponse, error) {
	first, err := parseSequence(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, src *logs.Source) (*pb.ListStepsResponse, error) {
		resp, p := &pb.ListStepsResponse{}, newPage(req.GetPageSize())
		for event, err := range src.Events(first, tx.Sequence()) {
			if err != nil {
				return nil, err
			}
			step := tx.FirstRecordedBy(event.Event)
			listed := step != nil && step.GetState() == cmp.Or(req.GetState(), step.GetState()) &&
				(req.GetIncludeSetAside() || !step.GetSetAside())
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
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, src *logs.Source) (*pb.ListEventsResponse, error) {
		events, err := listEvents(src, first, tx.Sequence(), newPage(req.GetPageSize()))
		resp := &pb.ListEventsResponse{Events: events}
		if next := max(first, 1) + uint64(len(events)); next <= tx.Sequence() {
			resp.NextPageToken = strconv.FormatUint(next, 10)
		}
		return resp, err
	})
}

// listEvents fills a page of history. The page ends before a damaged event, and the next page then
// fails.
func listEvents(s *logs.Source, first, last uint64, p *page) ([]*pb.Event, error) {
	var events []*pb.Event
	for e, err := range s.Events(first, last) {
		if err != nil && len(events) == 0 {
			return nil, err
		}
		if err != nil {
			break
		}
		listed := e.Proto()
		events = append(events, listed)
		p.add(listed)
		if p.full() {
			break
		}
	}
	return events, nil
}

// WatchWorkflow sends a workflow's news until it ends. A slow watcher holds up
// nothing: it reads the history at its own pace.
func (e *Engine) WatchWorkflow(
	ctx context.Context, _ Caller, req *pb.WatchWorkflowRequest, send func(*pb.WatchWorkflowResponse) error,
) error {
	id, next, incarnation := req.GetWorkflowId(), req.GetFromSequence(), ""
	return e.await(ctx, id, func() (bool, time.Time, error) {
		for {
			first, ended := incarnation == "", false
			news, err := view(ctx, e, id, func(tx *workflow.Tx, src *logs.Source) (*pb.WatchWorkflowResponse, error) {
				if first {
					incarnation, next = tx.Incarnation(), cmp.Or(next, tx.Sequence()+1)
				} else if tx.Incarnation() != incarnation {
					return nil, refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q was deleted", id)
				}
				ended = tx.Ended()
				events, err := listEvents(src, next, tx.Sequence(), newPage(maxPageSize))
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
