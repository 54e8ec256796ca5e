package engine

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// ListWorkflows returns a page of workflows. The state and one other filter
// pick a range of the index, and any further ones are checked workflow by workflow.
func (e *Engine) ListWorkflows(ctx context.Context, c Caller, req *pb.ListWorkflowsRequest) (*pb.ListWorkflowsResponse, error) {
	from, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil {
		return nil, badToken()
	}
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return nil, logs.Explain("", err)
	}
	defer snapshot.Close()

	p := newPage(req.GetPageSize())
	list, exact := chooseList(req)
	most := p.room
	if !exact || c.Prefix != "" || req.GetIdContains() != "" {
		most = maxPageScan
	}
	places, err := firstPlaces(ctx, snapshot, list, states(req.GetState()), string(from), most+1)
	if err != nil {
		return nil, logs.Explain("", err)
	}

	resp := &pb.ListWorkflowsResponse{}
	for i, place := range places {
		if i == most || p.full() {
			resp.NextPageToken = base64.RawURLEncoding.EncodeToString([]byte(c.veil(place, places[i-1])))
			break
		}
		id := workflow.PlacedID(place)
		if c.MayUse(id) != nil || !strings.Contains(id, req.GetIdContains()) {
			continue
		}
		w, err := logs.View(ctx, e.store, snapshot, id, func(tx *workflow.Tx, _ *logs.Source) (*pb.Workflow, error) {
			return tx.Summary(), tx.Exists()
		})
		switch {
		case isDamage(err):
			resp.DamagedWorkflowIds = append(resp.DamagedWorkflowIds, id)
		case err != nil:
			return nil, err
		case matches(w, req):
			e.dispatcher.NoteWorkers(w)
			resp.Workflows = append(resp.Workflows, w)
			p.add(w)
		}
	}
	return resp, nil
}

// veil returns the page token for a place. It hides the ID of a workflow that the caller may not
// see. It cannot if the workflow before is hidden too, and both were created at the same instant.
func (c Caller) veil(place, before string) string {
	if id := workflow.PlacedID(place); c.MayUse(id) != nil {
		if instant := place[:len(place)-len(id)]; instant > before {
			return instant
		}
		if c.MayUse(workflow.PlacedID(before)) == nil {
			return before + "\x00"
		}
	}
	return place
}

// isDamage reports whether an error means that a workflow which the index names cannot be read.
func isDamage(err error) bool {
	return hasReason(err, pb.Reason_REASON_DAMAGED) || hasReason(err, pb.Reason_REASON_NOT_FOUND)
}

func hasReason(err error, reason pb.Reason) bool {
	r, ok := errors.AsType[*refusal.Error](err)
	return ok && r.Reason == reason
}

// chooseList returns the list of the index to read for a request. exact says that every workflow in
// that list matches the request.
func chooseList(req *pb.ListWorkflowsRequest) (list workflow.List, exact bool) {
	if req.GetExtraEffects() {
		return workflow.WithExtraEffects, len(req.GetLabels()) == 0 && req.GetName() == ""
	}
	if labels := req.GetLabels(); len(labels) > 0 {
		key := slices.Min(slices.Collect(maps.Keys(labels)))
		return workflow.Labelled(key, labels[key]), len(labels) == 1 && req.GetName() == ""
	}
	if req.GetName() != "" {
		return workflow.Named(req.GetName()), true
	}
	return workflow.All, true
}

func matches(w *pb.Workflow, req *pb.ListWorkflowsRequest) bool {
	for key, want := range req.GetLabels() {
		if got, ok := w.GetLabels()[key]; !ok || got != want {
			return false
		}
	}
	return req.GetName() == "" || req.GetName() == w.GetName()
}

// states returns the states that a filter lets through.
func states(filter pb.WorkflowState) []pb.WorkflowState {
	if filter != pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED {
		return []pb.WorkflowState{filter}
	}
	return workflow.States()
}

// firstPlaces returns the first n places of a list, in any of the states.
func firstPlaces(
	ctx context.Context, r journal.Reader, list workflow.List, states []pb.WorkflowState, from string, n int,
) ([]string, error) {
	var places []string
	for _, state := range states {
		prefix, left := list.Prefix(state), n
		for pair, err := range r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: prefix, From: prefix + from}) {
			if err != nil {
				return nil, err
			}
			places = append(places, pair.Key[len(prefix):])
			left--
			if left == 0 {
				break
			}
		}
	}
	slices.Sort(places)
	return places[:min(n, len(places))], nil
}
