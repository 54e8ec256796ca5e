package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	kinds    = 10 // of name, and of label
	parked   = 3
	pageSize = 100
	fillers  = 256
	// How many times each is timed.
	listings = 21
	starts   = 7
)

// A list is a filter, and how many workflows of a store it lets through.
type list struct {
	name    string
	request *pb.ListWorkflowsRequest
	members func(finished int) int
}

var lists = []list{
	{"running", &pb.ListWorkflowsRequest{State: pb.WorkflowState_WORKFLOW_STATE_RUNNING}, func(int) int { return 0 }},
	{"parked", &pb.ListWorkflowsRequest{State: pb.WorkflowState_WORKFLOW_STATE_PARKED}, func(int) int { return parked }},
	{"completed", &pb.ListWorkflowsRequest{State: pb.WorkflowState_WORKFLOW_STATE_COMPLETED}, func(n int) int { return n }},
	{"name", &pb.ListWorkflowsRequest{Name: kind(kinds - 1)}, func(n int) int { return n / kinds }},
	{"label", &pb.ListWorkflowsRequest{Labels: map[string]string{"team": kind(kinds - 1)}}, func(n int) int { return n / kinds }},
}

func kind(i int) string { return fmt.Sprint("kind-", i%kinds) }

// A store is a sidecar with so many finished workflows.
type store struct {
	*sidecar
	name     string
	finished int
}

// many compares a store of n finished workflows with one of a hundredth as many.
func many(n int) result {
	if n < 100 {
		fail("many needs at least 100 workflows")
	}
	small, large := &store{name: "small", finished: n / 100}, &store{name: "large", finished: n}
	small.fill()
	r := result{"fill_ms": large.fill()}
	r["large_store_mb"], _ = diskUsage(*dataDir + "/" + large.name)

	// The two take turns, so that a noisy moment falls on both.
	inTurn := func(name string, times int, measure func(*store) time.Duration) {
		var ofSmall, ofLarge []time.Duration
		for range times {
			ofSmall, ofLarge = append(ofSmall, measure(small)), append(ofLarge, measure(large))
		}
		contrast(r, name, "ms", percentile(ofSmall, 50), percentile(ofLarge, 50))
	}
	// A restart empties the memtables and caches, so the lists are timed on both sides of it.
	for _, l := range lists {
		inTurn("list_"+l.name, listings, l.firstPage)
	}
	inTurn("start", starts, (*store).restart)
	for _, l := range lists {
		inTurn("restarted_list_"+l.name, listings, l.firstPage)
	}
	small.stop()
	large.stop()
	return r
}

// fill makes the parked workflows the oldest, where a scan would find them last.
func (s *store) fill() time.Duration {
	s.sidecar = startSidecar(s.name)
	for i := range parked {
		s.park(fmt.Sprint("parked-", i))
	}
	return spread(s.finished, fillers, func(i int) error {
		run := onStepkeep(s.client, plain, client.Name(kind(i)), client.Label("team", kind(i)))
		return run(fmt.Sprint("finished-", i), spec{Steps: 1})
	})
}

func (s *store) park(id string) {
	_, err := client.Execute(context.Background(), s.client, id, func(ctx context.Context) (bool, error) {
		must(s.operator.PauseWorkflow(ctx, &pb.PauseWorkflowRequest{WorkflowId: id}))
		return true, client.Do(ctx, "step", func(context.Context) error { return nil })
	})
	if !errors.Is(err, client.ErrParked) {
		fail("the paused workflow %s did not park: %v", id, err)
	}
}

// restart returns the time from exec to the first answer that reads the store.
func (s *store) restart() time.Duration {
	s.stop()
	start := time.Now()
	s.sidecar = startSidecar(s.name)
	must(s.operator.GetWorkflow(context.Background(), &pb.GetWorkflowRequest{WorkflowId: "finished-0"}))
	return time.Since(start)
}

func (l list) firstPage(s *store) time.Duration {
	start := time.Now()
	page := must(s.operator.ListWorkflows(context.Background(), l.request))
	took := time.Since(start)
	if got, want := len(page.GetWorkflows()), min(pageSize, l.members(s.finished)); got != want {
		fail("the %s list of the %s store has %d workflows on its first page, want %d", l.name, s.name, got, want)
	}
	return took
}
