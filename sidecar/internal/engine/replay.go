package engine

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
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
	return view(ctx, e, id, func(tx *workflow.Tx, src *source) (*pb.ReadOutcomesResponse, error) {
		lease, _ := workflow.ParseLease(req.GetLease())
		if err := tx.Issued(lease); err != nil { // the ID may have been reused since
			return nil, err
		}
		return src.replayPage(tx, req)
	})
}

func (s *source) replayPage(tx *workflow.Tx, req *pb.ReadOutcomesRequest) (*pb.ReadOutcomesResponse, error) {
	resp := &pb.ReadOutcomesResponse{}
	last := min(cmp.Or(req.GetThroughSequence(), tx.Sequence()), tx.Sequence())
	page := tx.ReplayPage(last)
	size, events := 0, 0
	for event, err := range s.events(req.GetFromSequence(), last) {
		if err != nil {
			return nil, err
		}
		events++
		if size >= outcomePageBytes || events > outcomePageEvents {
			resp.NextSequence = event.Sequence
			break
		}
		size += len(event.record.Body)
		if step := page.Add(event.Event); step != nil && event.Payload.Size <= limit.PagedValue {
			step.Outcome, err = s.pagedOutcome(event)
			if err != nil && !s.IsDamage(err) { // BeginStep reports the damage, if the code asks for that step.
				return nil, err
			}
			size += int(event.Payload.Size)
		}
		if next := tx.ResumesAt(event.Event); next > event.Sequence+1 {
			if next <= last {
				resp.NextSequence = next
			}
			break
		}
	}
	resp.Steps, resp.EffectStepIds = page.Steps()
	if req.GetThroughSequence() == 0 {
		resp.Steps = slices.DeleteFunc(resp.GetSteps(), func(step *pb.RecordedStep) bool { return step.GetOutcome() == nil })
	}
	return resp, nil
}

func (s *source) pagedOutcome(event storedEvent) (*pb.Outcome, error) {
	payload, err := s.payload(event.record)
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
