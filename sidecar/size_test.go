package sidecar_test

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

var fullSize = os.Getenv("STEPKEEP_LONG") == "1"

// scaled returns full with STEPKEEP_LONG=1, and otherwise quick.
func scaled(quick, full int) int {
	if fullSize {
		return full
	}
	return quick
}

// diskUsed restarts the sidecar, and returns the size of its files while it is stopped.
// On PostgreSQL both are the size of its rows, as dead ones go only with a vacuum.
func (r *rig) diskUsed() (tables, all int64) {
	if r.disk == nil {
		query := "SELECT sum(pg_column_size(log) + pg_column_size(key) + pg_column_size(value)) FROM " + r.table("records")
		r.ok(postgres(r.T).Connect(r.T).QueryRow(r.ctx, query).Scan(&tables))
		return tables, tables
	}
	r.stop()
	defer r.start()
	for _, path := range r.disk.Files(r.T, dataDir, "") {
		info, err := r.disk.Stat(path)
		r.ok(err)
		all += info.Size()
		if strings.HasSuffix(path, ".sst") {
			tables += info.Size()
		}
	}
	return tables, all
}

func TestAGrowingTranscriptTakesLinearSpace(t *testing.T) {
	const turnSize = 5000
	turns := scaled(40, 1000)
	text := []byte(base64.StdEncoding.EncodeToString(noise(1, 2*turns*turnSize)))
	tablesAfter := func(turns int) int64 {
		r := newRig(t)
		lease := r.open("w")
		for turn := 1; turn <= turns; turn++ {
			value := dataValue(text[:turn*turnSize])
			if turn*turnSize > 3<<20 {
				value = blobValue(r.upload("w", value.GetData()))
			}
			r.record(lease, fmt.Sprint(turn), value)
		}
		tables, all := r.diskUsed()
		t.Logf("%d turns, %d bytes of text: %d bytes of tables, %d with the WALs", turns, turns*turnSize, tables, all)
		if all > int64(5*turns*turnSize) {
			t.Errorf("that is over five times the text")
		}
		for _, turn := range []int{1, turns / 2, turns} {
			r.equal(refOf(r.bytesOf("w", r.replay(plain(lease, fmt.Sprint(turn))))), refOf(text[:turn*turnSize]))
		}
		return tables
	}
	if ratio := float64(tablesAfter(2*turns)) / float64(tablesAfter(turns)); ratio > 2.4 {
		t.Errorf("twice the turns take %.2f times the space", ratio)
	}
}

func TestFirstPagesReadNoMoreAsFinishedWorkflowsPileUp(t *testing.T) {
	few, many := scaled(30, 1000), scaled(300, 100_000)
	r := newRig(t)
	label := map[string]string{"team": "billing"}
	open := func(id string) (*pb.OpenWorkflowResponse, error) {
		return r.agent.OpenWorkflow(r.ctx, &pb.OpenWorkflowRequest{
			WorkflowId: id,
			Name:       "pay",
			Labels:     label,
			LeaseTtl:   durationpb.New(time.Hour),
		})
	}
	_, err := open("the oldest is still running")
	r.ok(err)
	readsAfter := func(from, to int) map[string]int64 {
		var g errgroup.Group
		g.SetLimit(16)
		for i := from; i < to; i++ {
			g.Go(func() error {
				r.pass(time.Microsecond)
				resp, err := open(fmt.Sprint(i))
				return cmp.Or(err, try(r, r.agent.CloseWorkflow, completion(resp.GetLease(), jsonValue("1"))))
			})
		}
		r.ok(g.Wait())
		reads := map[string]int64{}
		for name, req := range map[string]*pb.ListWorkflowsRequest{
			"all": {}, "completed": {State: stateCompleted}, "running": {State: stateRunning}, "named": {Name: "pay"},
			"labelled": {Labels: label}, "labelled and running": {Labels: label, State: stateRunning},
		} {
			req.PageSize = 20
			r.store.reads.Store(0)
			page := must(r, r.operator.ListWorkflows, req)
			reads[name] = r.store.reads.Load()
			if len(page.GetWorkflows()) == 0 || reads[name] == 0 {
				t.Errorf("%s: %d workflows for %d reads", name, len(page.GetWorkflows()), reads[name])
			}
		}
		return reads
	}
	want := readsAfter(0, few)
	r.equal(readsAfter(few, many), want)
	t.Logf("reads with %d and with %d finished workflows: %v", few, many, want)
}
