package compat

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar"
)

func forEachFixture(t *testing.T, test func(t *testing.T, fixture string)) {
	stores, err := filepath.Glob("testdata/*/" + storeFile)
	if len(stores) == 0 {
		t.Fatalf("there is no fixture (%v); run: make fixture", err)
	}
	for _, store := range stores {
		t.Run(filepath.Base(filepath.Dir(store)), func(t *testing.T) { test(t, filepath.Dir(store)) })
	}
}

func TestTheKeptStoresHaveEveryKindOfRecordBetweenThem(t *testing.T) {
	t.Parallel()
	found := map[string]bool{}
	forEachFixture(t, func(t *testing.T, fixture string) {
		maps.Copy(found, serve(t, unpack(t, fixture), opened, sidecar.Config{}).kinds())
	})
	wantEveryKind(t, found)
}

func TestAKeptStoreReadsAsItDidAndItsWorkflowsGoOn(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(t *testing.T, fixture string) string{
		"Pebble":     unpack,
		"PostgreSQL": load,
		"moved": func(t *testing.T, fixture string) string {
			dir := t.TempDir()
			_, err := sidecar.Migrate(t.Context(), load(t, fixture), dir, nil)
			check(t, err)
			return dir
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachFixture(t, func(t *testing.T, fixture string) {
				r := serve(t, open(t, fixture), opened, sidecar.Config{})
				r.verify()
				for _, want := range readings(t, fixture) {
					r.equal(want.Method+" "+want.Request, known(r.document(r.call(want.Method, want.Request)), want.Reply), want.Reply)
				}
				r.carryOn()
			})
		})
	}
}

func TestAKeptBackupRestoresAndItsWorkflowsGoOn(t *testing.T) {
	t.Parallel()
	forEachFixture(t, func(t *testing.T, fixture string) {
		backup, err := os.ReadFile(filepath.Join(fixture, backupFile))
		check(t, err)
		dir := t.TempDir()
		_, err = sidecar.Restore(t.Context(), dir, bytes.NewReader(backup), nil)
		check(t, err)
		r := serve(t, dir, opened, sidecar.Config{})
		r.verify()
		for _, want := range readings(t, fixture) {
			got := r.document(r.call(want.Method, want.Request))
			// A restore adds events to a history, and takes none away.
			if before, ok := want.Reply["events"].([]any); ok {
				after := got["events"].([]any)
				got["events"] = after[:min(len(before), len(after))]
			} else if want.isOpen() {
				continue
			}
			r.equal(want.Method+" "+want.Request, known(got, want.Reply), want.Reply)
		}
		for _, id := range []string{"order", "reminders", "harness", "payment", "running", "reviewed", "due"} {
			r.equal("why "+id+" is parked", r.workflow(id).GetPark().GetReason(), pb.ParkReason_PARK_REASON_RESTORED)
			r.call("ResumeWorkflow", of(id)+"caught_up:true")
		}
		r.carryOn()
	})
}

// isOpen reports whether a reading is of something unsettled, which a restore may change.
func (r reading) isOpen() bool {
	for _, subject := range []string{"workflow", "step", "approval"} {
		if summary, ok := r.Reply[subject].(map[string]any); ok {
			settled := []any{"WORKFLOW_STATE_COMPLETED", "WORKFLOW_STATE_CANCELED", "STEP_STATE_SUCCEEDED", "STEP_STATE_FAILED",
				"APPROVAL_STATE_APPROVED"}
			return !slices.Contains(settled, summary["state"])
		}
	}
	return r.Method == "ListWorkflows" || r.Method == "ListApprovals"
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Errorf("%s (-want +got):\n%.3000s", what, diff)
	}
}

func (r *rig) verify() {
	r.Helper()
	all := r.call("Verify", "").(*pb.VerifyResponse)
	if all.GetDamage() != "" || all.GetSequence() == 0 {
		r.Fatalf("the store does not verify: %v", all)
	}
}

func (r *rig) carryOn() {
	a := &agent{dir: r.TempDir()}
	finish := func(id string, fn func(context.Context) (string, error), want string, bodies ...string) {
		r.Helper()
		a.ran = nil
		got, err := client.Execute(r.ctx, r.client, id, fn)
		check(r.T, err)
		r.equal("the result of "+id, got, want)
		r.equal("the bodies that "+id+" ran", a.ran, bodies)
	}

	r.approve("order", "")
	finish("order", a.order, "4200 expired ch_42 finance Quay 9\n", "ship")

	check(r.T, os.WriteFile(filepath.Join(a.dir, "notes.txt"), []byte("spoiled"), 0o600))
	finish("harness", a.harness, "[tests fail still wrong]")
	for name, want := range tree {
		got, err := fs.ReadFile(os.DirFS(a.dir), name)
		check(r.T, err)
		r.equal(name, string(got), string(want.Data))
	}

	// The timer fires, and the lease runs out, with no agent there.
	r.play(`== reminders
		await STEP_STATE_WAITING ListSteps`)
	r.skip(48 * time.Hour)
	r.await("WORKFLOW_STATE_PENDING", "GetWorkflow", of("reminders"))
	finish("reminders", a.reminders, "3", "days/3/send")
	for _, id := range []string{"payment", "running"} {
		charge := r.call("GetStep", of(id)+`step_id:"charge"`).(*pb.GetStepResponse).GetStep()
		finish(id, a.payment, charge.GetIdempotencyKey())
	}

	r.approve("reviewed", "")
	var limit int
	version, err := r.client.Memory("rules").Get(r.ctx, "limit", &limit)
	check(r.T, err)
	r.equal("the limit and its version", []int{limit, int(version)}, []int{200, 2})

	r.await("WORKFLOW_STATE_PENDING", "GetWorkflow", of("child-3"))
	r.await(`"due"`, "AwaitWork", `registrations{name:"nightly"} limit:10`)
	r.verify()
}
