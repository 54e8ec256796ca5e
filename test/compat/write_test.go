package compat

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/records"
	"github.com/stepkeep/stepkeep/sidecar"
)

var keep = flag.Bool("write", false, "keep the new fixture as testdata/next")

// The files of a fixture.
const (
	storeFile   = "store.zip"
	dumpFile    = "postgres.sql.gz"
	backupFile  = "backup.jsonl"
	repliesFile = "replies.jsonl"
)

func TestANewFixtureHasEveryKindOfRecordAndNothingOfTheMachine(t *testing.T) {
	t.Parallel()
	fixture := t.TempDir()
	check(t, os.WriteFile(filepath.Join(fixture, storeFile), zipped(t, writeStore(t)), 0o600))
	r := serve(t, unpack(t, fixture), opened, sidecar.Config{})
	check(t, os.WriteFile(filepath.Join(fixture, backupFile), r.backup(), 0o600))
	check(t, os.WriteFile(filepath.Join(fixture, repliesFile), r.describe(), 0o600))
	check(t, os.WriteFile(filepath.Join(fixture, dumpFile), dump(t, unpack(t, fixture)), 0o600))

	wantEveryKind(t, r.kinds())
	host, err := os.Hostname()
	check(t, err)
	// Every temporary directory of this test has its name.
	r.wantNoMentionOf(" on "+host, t.Name()[:20])
	if *keep && !t.Failed() {
		check(t, errors.Join(os.RemoveAll("testdata/next"), os.CopyFS("testdata/next", os.DirFS(fixture))))
	}
}

func writeStore(t *testing.T) (dir string) {
	begun, dir := opened.Add(-24*time.Hour), t.TempDir()

	// Only a store that came from a backup has the event that says so.
	r := serve(t, t.TempDir(), begun, sidecar.Config{})
	r.call("StartWorkflow", of("restored")+`name:"nightly"`)
	_, err := sidecar.Restore(r.ctx, dir, bytes.NewReader(r.backup()), nil)
	check(t, err)
	r.stop()

	// An errand stays queued only if it fails at first, and is not due at any later start.
	r = serve(t, dir, opened.Add(time.Hour), sidecar.Config{})
	r.call("MarkCaughtUp", "")
	r.store.held.Store("child-3")
	r.play(`== starting
		A: OpenWorkflow
		A: BeginStep step_id:"start" start_child{name:"part" workflow_id:"child-3"}
		A: CloseWorkflow`)
	r.stop()

	r = serve(t, dir, begun, sidecar.Config{})
	calls, err := os.ReadFile("testdata/calls.txt")
	check(t, err)
	r.play(string(calls))
	a := &agent{dir: t.TempDir()}
	check(t, os.CopyFS(a.dir, tree))
	r.executeUntilItWaits("order", a.order)
	r.executeUntilItWaits("reminders", a.reminders)
	r.executeUntilItWaits("harness", a.harness)
	r.play(`== order
		op: SignalWorkflow signal:"address" value{json:"\"Quay 9\""}
		== harness
		op: RewindWorkflow terms{checkpoint:"clean" note:"still wrong"}`)
	r.stop()

	// At the moment when the fixture is opened, neither a retry nor the end of a lease is due.
	endpoint := httptest.NewServer(http.NotFoundHandler())
	defer endpoint.Close()
	r = serve(t, dir, opened, sidecar.Config{WebhookURL: endpoint.URL, WebhookSecret: strings.Repeat("A", 32)})
	r.play(`== undelivered
		A: OpenWorkflow
		A: CloseWorkflow result{json:"1"}
		await errand_tried ListEvents
		== running
		A: OpenWorkflow owner:"an agent"
		A: BeginStep step_id:"charge" guarded:true`)
	r.stop()
	return dir
}

func (r *rig) executeUntilItWaits(id string, fn func(context.Context) (string, error)) {
	r.Helper()
	ctx, interrupt := context.WithCancel(r.ctx)
	defer interrupt()
	ended := make(chan error, 1)
	go func() {
		_, err := client.Execute(ctx, r.client, id, fn)
		ended <- err
	}()
	r.await("WORKFLOW_STATE_WAITING", "GetWorkflow", of(id))
	interrupt()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		r.Fatalf("%s: %v", id, err)
	}
}

func (r *rig) records() []*pb.Record {
	r.Helper()
	return r.call("Backup", "").(*pb.BackupResponse).GetRecords()
}

func (r *rig) backup() []byte {
	r.Helper()
	var file bytes.Buffer
	for _, record := range r.records() {
		check(r.T, records.Write(&file, record))
	}
	return file.Bytes()
}

func (r *rig) wantNoMentionOf(words ...string) {
	r.Helper()
	for _, record := range r.records() {
		event := record.GetEvent()
		stored := string(record.GetChunk()) + string(event.GetChained()) + event.GetJson() + string(event.GetData())
		for _, word := range words {
			if strings.Contains(stored, word) {
				r.Errorf("%q is in %.500q", word, stored)
			}
		}
	}
}

func zipped(t *testing.T, dir string) []byte {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	check(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
	return file.Bytes()
}

// unpack returns a copy of a fixture's data directory.
func unpack(t *testing.T, fixture string) (dir string) {
	archive, err := zip.OpenReader(filepath.Join(fixture, storeFile))
	check(t, err)
	defer archive.Close()
	dir = t.TempDir()
	check(t, os.CopyFS(dir, archive))
	return dir
}
