package telemetry_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The store has only the index keys of its workflows, since nothing else of an ended one is read.
func BenchmarkScrapeWithAMillionEndedWorkflows(b *testing.B) {
	var log logBuffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	store := must(pebblestore.Open(b.TempDir(), pebblestore.Options{Logger: logger}))
	defer store.Close()
	prefix := workflow.All.Prefix(pb.WorkflowState_WORKFLOW_STATE_COMPLETED)
	for i := range 1000 {
		a := journal.NewAppend("filler", journal.Head{})
		for j := range 1000 {
			a.Writes = append(a.Writes, journal.Write{Space: journal.Index, Key: fmt.Sprintf("%s%04d%04dorder", prefix, i, j)})
		}
		if err := store.Append(b.Context(), a); err != nil {
			b.Fatal(err)
		}
	}

	start := time.Now()
	defer must(sidecar.Start(sidecar.Config{Listen: "127.0.0.1:0", Metrics: "127.0.0.1:0", Store: store, Logger: logger})).Close()
	url := "http://" + scrapeURL.FindStringSubmatch(log.String())[1] + "/metrics"
	scrape := func() string {
		resp, err := http.Get(url)
		if err != nil {
			b.Fatal(err)
		}
		defer resp.Body.Close()
		return string(must(io.ReadAll(resp.Body)))
	}
	for !strings.Contains(scrape(), `stepkeep_workflows{state="completed"} 1e+06`) {
		time.Sleep(10 * time.Millisecond)
		if time.Since(start) > time.Minute {
			b.Fatal("the workflows were never counted")
		}
	}
	census := time.Since(start)
	for b.Loop() {
		scrape()
	}
	b.ReportMetric(census.Seconds(), "s/census")
}
