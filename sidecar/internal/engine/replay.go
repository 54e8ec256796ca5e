package engine

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The bounds of a page of outcomes.
const (
	outcomePageBytes  = 256 << 10
	outcomePageEvents = 10_000
)

// ReadOutcomes returns a page of recorded steps.
func (e *Engine) ReadOutcomes(ctx context.Context, c Caller, req *pb.ReadOutcomesRequest) (*pb.ReadOutcomesResponse, error) {
	id, err := leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (string, error) {
		_, err := tx.RenewLease(lease)
		return tx.ID, err
	})
	if err != nil {
		return nil, err
	}
	return view(ctx, e, id, func(tx *workflow.Tx, src *logs.Source) (*pb.ReadOutcomesResponse, error) {
		lease, _ := workflow.ParseLease(req.GetLease())
		if err := tx.Issued(lease); err != nil { // The workflow may have been deleted and created again since.
			return nil, err
		}
		return replayPage(src, tx, req)
	})
}

func replayPage(s *logs.Source, tx *workflow.Tx, req *pb.ReadOutcomesRequest) (*pb.ReadOutcomesResponse, error) {
	last := min(cmp.Or(req.GetThroughSequence(), tx.Sequence()), tx.Sequence())
	reader := &pageReader{source: s, page: tx.ReplayPage(last), next: max(req.GetFromSequence(), 1)}
	for reader.next <= last && !reader.full() {
		if err := reader.read(last); err != nil {
			return nil, err
		}
	}
	resp := &pb.ReadOutcomesResponse{}
	if reader.next <= last {
		resp.NextSequence = reader.next
	}
	resp.Steps, resp.EffectStepIds = reader.page.Steps()
	if req.GetThroughSequence() == 0 {
		resp.Steps = slices.DeleteFunc(resp.GetSteps(), func(step *pb.RecordedStep) bool { return step.GetOutcome() == nil })
	}
	return resp, nil
}

// A pageReader feeds a page the events that it needs, and attaches the outcomes.
type pageReader struct {
	source       *logs.Source
	page         *workflow.ReplayPage
	next         uint64
	size, events int
}

func (r *pageReader) full() bool { return r.size >= outcomePageBytes || r.events >= outcomePageEvents }

// read goes on until the page is full, wants to skip some events, or has had the last.
func (r *pageReader) read(last uint64) error {
	for event, err := range r.source.Events(r.next, last) {
		if err != nil {
			return err
		}
		r.events++
		r.size += len(event.Record.Body)
		if step := r.page.Add(event.Event); step != nil && event.Payload.Size <= limit.PagedValue {
			step.Outcome, err = pagedOutcome(r.source, event)
			if err != nil && !r.source.IsDamage(err) { // BeginStep reports the damage, if the code asks for that step.
				return err
			}
			r.size += int(event.Payload.Size)
		}
		r.next = r.page.Next(event.Event)
		if r.next > event.Sequence+1 || r.full() {
			return nil
		}
	}
	r.next = last + 1
	return nil
}

func pagedOutcome(s *logs.Source, event logs.StoredEvent) (*pb.Outcome, error) {
	payload, err := s.Payload(event.Record)
	if err != nil {
		return nil, err
	}
	outcome, err := s.Outcome(payload)
	if err != nil {
		return nil, err
	}
	outcome.Sequence = event.Sequence
	if result := outcome.GetResult(); result != nil {
		result.Hints = event.Change.GetValueHints()
	}
	return outcome, nil
}
