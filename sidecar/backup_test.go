package sidecar_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar"
)

func (r *rig) backup() []*pb.Record {
	r.Helper()
	pages, err := drain(must(r, r.operator.Backup, &pb.BackupRequest{}))
	r.ok(err)
	return slices.Concat(each(pages, (*pb.BackupResponse).GetRecords)...)
}

// restoreFrom serves a backup from a real directory. The rig has only its clients.
func (r *rig) restoreFrom(backup []*pb.Record) (*rig, sidecar.Restored) {
	r.Helper()
	dir := r.TempDir()
	report, err := sidecar.Restore(r.ctx, dir, r.asFile(backup), nil)
	r.ok(err)
	to := &rig{T: r.T, ctx: r.ctx, sidecar: serve(r.T, dir, "127.0.0.1:0")}
	conn := dial(r.T, to.sidecar.Addr())
	to.agent, to.operator, to.memory = pb.NewAgentServiceClient(conn), pb.NewOperatorServiceClient(conn), pb.NewMemoryServiceClient(conn)
	return to, report
}

func (r *rig) sdk() *client.Client {
	c, err := client.Dial(r.sidecar.Addr(), client.Logger(quiet))
	r.ok(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// A bank knows payments by their keys, and makes a second one if it is asked to.
type bank struct {
	mu         sync.Mutex
	byKey      map[string]bool
	payments   map[string]int
	reconciled int
}

func newBank() *bank { return &bank{byKey: map[string]bool{}, payments: map[string]int{}} }

func (b *bank) made() map[string]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.payments)
}

func (b *bank) pay(ctx context.Context, step string, opts ...client.StepOption) error {
	_, err := client.Run(ctx, step, func(ctx context.Context) (bool, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.byKey[client.Step(ctx).IdempotencyKey] = true
		b.payments[client.WorkflowID(ctx)+" "+client.Step(ctx).ID]++
		return true, nil
	}, append(opts, client.Reconcile(func(ctx context.Context) (result, happened bool, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		happened = b.byKey[client.Step(ctx).IdempotencyKey]
		if happened {
			b.reconciled++
		}
		return true, happened, nil
	}))...)
	return err
}

func TestABackupUnderLoadRestoresWithEveryEffectOnce(t *testing.T) {
	agents, b := scaled(4, 64), newBank()
	r := newRig(t)
	var started sync.WaitGroup
	started.Add(agents)
	taken := make(chan struct{})
	turns := make([]int, agents) // each agent pays for as long as the backup takes

	order := func(agent int, growing bool) func(context.Context) (bool, error) {
		return func(ctx context.Context) (bool, error) {
			for turn := 0; growing || turn < turns[agent]; turn++ {
				if err := b.pay(ctx, fmt.Sprint("pay-", turn)); err != nil {
					return false, err
				} else if !growing {
					continue
				} else if turns[agent]++; turn == 0 {
					started.Done()
				}
				select {
				case <-taken:
					growing = false
				default:
				}
			}
			err := errors.Join(
				client.Do(ctx, "outer", func(ctx context.Context) error { return b.pay(ctx, "nested") }),
				b.pay(ctx, "gated", client.RequireApproval("pay")))
			return true, err
		}
	}

	var g errgroup.Group
	c := r.sdk()
	for i := range agents {
		g.Go(func() error { _, err := client.Execute(r.ctx, c, fmt.Sprint(i), order(i, true)); return err })
	}
	started.Wait()
	backup := r.backup()
	close(taken)
	poll.Until(r, "all are at their gates", func() bool { return len(r.pending(&pb.ListApprovalsRequest{})) == agents })
	for i := range agents {
		must(r, r.operator.DecideApproval, deciding(r.approvalOf(fmt.Sprint(i), "gated"), yes))
	}
	r.ok(g.Wait())

	to, report := r.restoreFrom(backup)
	r.equal(report, sidecar.Restored{Done: uint64(agents), Total: uint64(agents)})
	to.wantWhole()
	c = to.sdk()
	want := map[string]int{}
	for i := range agents {
		id := fmt.Sprint(i)
		if _, err := client.Execute(r.ctx, c, id, order(i, false), client.ResumeFailed()); !errors.Is(err, client.ErrParked) {
			t.Fatalf("before an operator has resumed it: %v", err)
		}
		must(to, to.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: id})
		g.Go(func() error {
			_, err := client.Execute(r.ctx, c, id, func(ctx context.Context) (bool, error) {
				_, err := order(i, false)(ctx)
				return true, errors.Join(err, b.pay(ctx, "new"))
			})
			return err
		})
		for turn := range turns[i] {
			want[fmt.Sprint(id, " pay-", turn)] = 1
		}
		want[id+" outer/nested"], want[id+" gated"], want[id+" new"] = 1, 1, 1
	}
	r.ok(g.Wait())
	r.equal(b.payments, want)
	if b.reconciled < 2*agents {
		t.Errorf("only %d payments were reconciled", b.reconciled)
	}
	to.wantWhole()
}

func startingChild(lease, step, id string) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{
		Lease:  lease,
		StepId: step,
		Wait:   &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "job", WorkflowId: id}},
	}
}

// openChild has a parent start a child, and returns the child's lease.
func (r *rig) openChild(parentLease, id string) string {
	r.Helper()
	must(r, r.agent.BeginStep, startingChild(parentLease, "start "+id, id))
	poll.Until(r, "the child has started", func() bool { return r.replay(startingChild(parentLease, "start "+id, id)) != nil })
	return must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: id, Name: "job"}).GetLease()
}

func TestAChildThatBeganAfterTheBackupIsDoubtedUnderItsOldKeys(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	backup := r.backup()
	key := r.begin(guarded(r.openChild(lease, "kid"), "pay")).GetIdempotencyKey()

	to, _ := r.restoreFrom(backup)
	must(to, to.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w"})
	r.equal(must(to, to.agent.BeginStep, guarded(to.openChild(to.open("w"), "kid"), "pay")).GetUncertain().GetIdempotencyKey(), key)
}

func TestABackupNamesWhatIsDamagedAndSavesTheRest(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"whole", "event", "entry"} {
		lease := r.open(id)
		r.record(lease, "step", jsonValue("1"))
		r.complete(lease)
	}
	r.write(put("key", "7"))
	r.overwriteIn("event", journal.Events, eventKey(3), []byte("junk"))
	r.overwriteIn("entry", journal.Entries, "w", []byte("junk"))
	_, err := drain(must(r, r.operator.ExportWorkflow, &pb.ExportWorkflowRequest{WorkflowId: "event"}))
	r.refused(err, damaged, "stepkeep verify event")
	_, err = drain(must(r, r.operator.ExportWorkflow, &pb.ExportWorkflowRequest{WorkflowId: "none"}))
	r.refused(err, notFound)

	to, report := r.restoreFrom(r.backup())
	r.equal(report.Missing, []*pb.LogDamaged{{WorkflowId: "event", Damage: "event 3 is malformed"}})
	r.equal(slices.Sorted(slices.Values(to.list(&pb.ListWorkflowsRequest{}))), []string{"entry", "whole"})
	r.equal(to.workflow("whole"), r.workflow("whole"))
	r.equal(to.step("entry", "step").GetResult(), jsonValue("1"))
	r.equal(to.get("key"), r.get("key"))
	to.wantWhole()
}

func TestARestoreThatFailsLeavesNothingAndOverwritesNothing(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	r.complete(r.open("a"))
	r.complete(r.open("b"))
	good := r.backup()
	first, file := good[1:len(good)/2], r.asFile(good).Bytes()
	for mention, bad := range map[string]io.Reader{
		"it is cut short":   r.asFile(good[:len(good)-1]),
		"is cut short, or":  bytes.NewReader(file[:len(file)-40]),
		"twice":             r.asFile(slices.Concat(good[:1], first, first, good[len(good)-1:])),
		"its name and head": r.asFile(slices.Concat(good[:1], first, good[len(good)-1:])),
		"after its end":     r.asFile(slices.Concat(good, good)),
	} {
		_, err := sidecar.Restore(r.ctx, dir, bad, nil)
		left, _ := os.ReadDir(dir)
		if err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "store failed") || len(left) > 2 {
			t.Errorf("got %v and %v, want %q and nothing but the lock and .gitignore", err, left, mention)
		}
	}

	// What a kill leaves may be no store at all.
	r.ok(os.WriteFile(filepath.Join(dir, "SEALED"), []byte("a restore was cut off\n"+`{"stage":"filling"}`), 0o600))
	r.ok(os.WriteFile(filepath.Join(dir, "000007.sst"), []byte("torn"), 0o600))
	wantNoStart(t, dir, "127.0.0.1:0", "cut off")
	_, err := sidecar.Restore(r.ctx, dir, r.asFile(good), func(sidecar.Restored) {
		wantNoStart(t, dir, "127.0.0.1:0", "under way")
		if _, err := sidecar.Restore(r.ctx, dir, r.asFile(good), nil); err == nil || !strings.Contains(err.Error(), "another restore") {
			t.Errorf("a second restore at once: %v", err)
		}
	})
	r.ok(err)
	if _, err := sidecar.Restore(r.ctx, dir, r.asFile(good), nil); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("a restore over a store: %v", err)
	}
	serve(t, dir, "127.0.0.1:0")
}
