package sidecar_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func TestMemoryWritesThroughSeveralSidecarsHappenOnceAndReachAWatcher(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const writes = 16
		writers := []*rig{a.peer(), a.peer()}
		feed := a.follow(0) // before the namespace exists
		leases := []string{a.open("0"), a.open("1"), a.open("2")}
		var answers [writes][2]string
		var g errgroup.Group
		for i := range writes {
			for n, r := range writers { // each is sent through both, and the copies race
				g.Go(func() error {
					w := put("k", fmt.Sprint(i))
					if i%4 == len(leases) {
						resp, err := r.memory.WriteMemory(r.ctx, &pb.WriteMemoryRequest{Write: w, RequestId: fmt.Sprint(i)})
						answers[i][n] = fmt.Sprintf(`{"version":%d}`, resp.GetVersion())
						return err
					}
					resp, err := r.agent.BeginStep(r.ctx, writing(leases[i%4], fmt.Sprint(i), w))
					answers[i][n] = resp.GetRecorded().GetResult().GetJson()
					return err
				})
			}
		}
		a.ok(g.Wait())
		var followed []*pb.Memory
		var got [writes][2]string
		for len(followed) < writes {
			news, err := feed.Recv()
			a.ok(err)
			followed = append(followed, news.GetChanges()...)
		}
		for _, m := range followed {
			var i int
			_, err := fmt.Sscan(m.GetJson(), &i)
			a.ok(err)
			version := fmt.Sprintf(`{"version":%d}`, m.GetVersion())
			got[i] = [2]string{version, version}
		}
		a.equal(got, answers)
		a.equal(a.changes(0), followed)
		a.wantWhole()
	})
}

func TestGovernanceSetThroughOneSidecarBindsTheOthersAtOnce(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		all := []*rig{a, a.peer()}
		a.write(put("k", "0"))
		all[1].govern(true)
		must(a, a.agent.BeginStep, writing(a.open("w"), "s", put("k", "1")))
		approvals := []string{a.approvalOf("w", "s"), a.write(put("k", "2")).GetApprovalId()}
		a.equal(a.get("k").GetJson(), "0")
		winner := a.winner(race(all, func(i int, r *rig) error {
			return try(r, r.operator.DecideApproval, deciding(approvals[i], yes))
		}), conflict)
		a.equal(each(a.changes(0), (*pb.Memory).GetJson), []string{"0", fmt.Sprint(1 + winner)})
		a.wantWhole()
	})
}

// A pollCounter counts its sidecar's polls, each of which asks once for the leases that have expired.
type pollCounter struct {
	journal.Sharing
	polls *atomic.Int64
}

func (c pollCounter) Expired(ctx context.Context, now time.Time) ([]string, error) {
	c.polls.Add(1)
	return c.Sharing.Expired(ctx, now)
}

func TestSeveralSidecarsSendEachNotificationOnce(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const workflows = 9
		var polls [3]atomic.Int64
		started, wrap := 0, a.wrap
		a.wrap = func(s journal.Store) journal.Store {
			if wrap != nil {
				s = wrap(s)
			}
			started++
			return withSharing{s, pollCounter{s.Sharing(), &polls[started-1]}}
		}
		// The receiver answers only after each sidecar has polled, and so could have sent the notification too.
		e := a.listenForWebhook(func(http.ResponseWriter, *http.Request) {
			var before [len(polls)]int64
			for i := range polls {
				before[i] = polls[i].Load()
			}
			for i := range polls {
				if !poll.Holds(func() bool { return polls[i].Load() >= before[i]+2 }) { // the first may have begun earlier
					a.Errorf("sidecar %d does not poll", i)
				}
			}
		})
		all := []*rig{a, a.peer(), a.peer()}
		for i := range workflows {
			all[i%3].complete(a.open(fmt.Sprint(i)))
		}
		for i := range workflows {
			a.equal(a.tried(fmt.Sprint(i), 1).GetFailure(), "")
		}
		for _, r := range all {
			r.stop()
		}
		a.equal(len(e.deliveries), workflows)
	})
}

func TestANotificationIsTakenOverWhenItsSenderDies(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		var answers atomic.Bool
		e := a.listenForWebhook(func(w http.ResponseWriter, req *http.Request) {
			if answers.Swap(true) {
				return
			}
			hang(w, req)
		})
		a.complete(a.open("w"))
		first := e.next()
		b := a.peer()
		poll.Until(a, "it hangs", answers.Load)
		a.kill()
		b.pass(time.Hour)
		b.equal(e.next(), first)
		b.equal(b.tried("w", 1).GetFailure(), "")
		b.wantWhole()
	})
}

func TestSidecarsThatAllSweepDeleteOnlyWhatHasEnded(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const workflows = 6
		for i := range workflows {
			lease := a.open(fmt.Sprint(i))
			a.record(lease, "step", dataValue(noise(1, 5<<10)))
			a.complete(lease)
		}
		a.release(a.open("live"))
		a.pass(time.Hour)
		a.config.Retain = time.Second
		b, _ := a.peer(), a.peer()

		var lease string
		poll.Until(a, "an ID is free again", func() bool { lease = a.open("0"); return lease != "" })
		a.complete(a.open("late")) // after the first sweeps
		a.pass(2 * time.Second)
		poll.Until(a, "the rest is deleted", func() bool { return slices.Equal(b.workflowIDs(), []string{"0", "live"}) })
		for i := 1; i < workflows; i++ {
			a.wantNothingOf(fmt.Sprint(i))
		}
		a.record(lease, "step", jsonValue("1"))
		a.wantWhole()
	})
}

// ended returns the export of a completed workflow, which is then deleted.
func (r *rig) ended(id string, steps uint64) []*pb.Record {
	lease := r.open(id)
	for step := range steps {
		r.record(lease, fmt.Sprint(step), dataValue(noise(10*steps+step, 5<<10)))
	}
	r.complete(lease)
	defer r.delete(id)
	return r.export(id)
}

// An importing is an import that a test sends in parts.
type importing struct {
	pb.OperatorService_ImportWorkflowClient
	rest []*pb.Record
}

// beginImport sends all but the last record of an export, and waits until the
// sidecar has stored something.
func (r *rig) beginImport(id string, all []*pb.Record) *importing {
	before, err := r.store.Head(r.ctx, id)
	r.ok(err)
	stream, err := r.operator.ImportWorkflow(r.ctx)
	r.ok(err)
	r.ok(stream.Send(&pb.ImportWorkflowRequest{Records: all[:len(all)-1]}))
	poll.Until(r, "records are staged", func() bool {
		head, err := r.store.Head(r.ctx, id)
		return err == nil && head != before
	})
	return &importing{stream, all[len(all)-1:]}
}

func (i *importing) finish() error {
	_ = i.Send(&pb.ImportWorkflowRequest{Records: i.rest}) // CloseAndRecv has the cause
	_, err := i.CloseAndRecv()
	return err
}

func TestTwoImportsUnderOneIDLeaveOneWholeHistory(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		all, exports := []*rig{a, a.peer()}, [][]*pb.Record{a.ended("w", 3), a.ended("w", 1)}
		wantOne := func(errs []error) {
			a.Helper()
			winner := slices.Index(errs, nil)
			if winner < 0 { // each has got in the other's way, and must be easy to repeat
				a.refused(try(a, a.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "w"}), notFound)
				winner = 0
				a.ok(a.tryImport(exports[0]))
			}
			a.equal(errs[1-winner] == nil, false)
			a.wantWhole()
			a.equal(a.export("w")[1], exports[winner][1]) // its head
			a.delete("w")
			a.wantNothingOf("w")
		}
		first := a.beginImport("w", exports[0])
		second := all[1].tryImport(exports[1])
		wantOne([]error{first.finish(), second})

		first, overtaking := a.beginImport("w", exports[0]), all[1].beginImport("w", exports[1])
		wantOne([]error{first.finish(), overtaking.finish()})

		for range 2 {
			wantOne(race(all, func(i int, r *rig) error { return r.tryImport(exports[i]) }))
		}
	})
}

func TestAnImportDamagesNothingThatAnotherSidecarWritesMeanwhile(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b, value := a.peer(), noise(7, 10<<10)
		opened, uploaded := a.ended("opened", 3), a.ended("uploaded", 2)

		underWay := a.beginImport("opened", opened)
		lease := b.open("opened")
		b.record(lease, "0", dataValue(value))
		a.equal(underWay.finish() == nil, false)
		a.equal(a.replay(plain(lease, "0")), dataValue(value))
		a.begin(plain(lease, "1"))
		a.wantWhole()

		underWay = a.beginImport("uploaded", uploaded)
		input := blobValue(b.upload("uploaded", value))
		if underWay.finish() == nil {
			a.equal(a.step("uploaded", "1").GetResult(), dataValue(noise(21, 5<<10)))
		} else if _, err := b.agent.OpenWorkflow(b.ctx, &pb.OpenWorkflowRequest{WorkflowId: "uploaded", Input: input}); err != nil {
			a.refused(err, notFound, "WriteBlob") // the failed import has taken the upload with it
		} else {
			a.equal(a.bytesOf("uploaded", input), value)
		}
		a.wantWhole()
	})
}

func TestExportsBackupsAndVerifyAreWholeWhileOtherSidecarsWrite(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		writers := []*rig{a.peer(), a.peer()}
		leases := []string{a.open("0"), a.open("1")}
		var stop atomic.Bool
		var turns atomic.Int32
		var g errgroup.Group
		for i, r := range writers {
			g.Go(func() (err error) {
				for turn := 0; err == nil && !stop.Load(); turn++ {
					step := fmt.Sprint(turn)
					err = cmp.Or(try(r, r.agent.BeginStep, guarded(leases[i], step)),
						try(r, r.agent.FinishStep, success(leases[i], step, dataValue(noise(uint64(turn), 5<<10)))),
						try(r, r.agent.BeginStep, writing(leases[i], "write "+step, put("k", step))))
					turns.Add(1)
				}
				return err
			})
		}
		defer func() { stop.Store(true); _ = g.Wait() }() // if the test fails
		poll.Until(a, "they write", func() bool { return turns.Load() > 4 })
		a.wantWhole()
		exported, backup := a.export("0"), a.backup()
		stop.Store(true)
		a.ok(g.Wait())

		to, report := a.restoreFrom(backup)
		a.equal(len(report.Missing), 0)
		to.wantWhole()
		writes := 0
		for _, id := range []string{"0", "1"} {
			writes += len(slices.DeleteFunc(to.stepIDs(&pb.ListStepsRequest{WorkflowId: id}), func(step string) bool {
				return !strings.HasPrefix(step, "write")
			}))
		}
		a.equal(len(to.changes(0)), writes) // the backup is of one moment

		to = newRig(a.T)
		to.ok(to.tryImport(exported))
		to.wantWhole()
	})
}

func TestExportsThatNobodyReadsHoldUpNoOtherRead(t *testing.T) {
	needsSharing(t)
	r := newRig(t)
	r.record(r.open("w"), "large", dataValue(noise(1, limit.Inline)))
	conn, err := grpc.NewClient(r.sidecar.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(64<<10))
	r.ok(err)
	var exports sync.WaitGroup
	defer exports.Wait()
	defer conn.Close()
	var begun atomic.Int32
	for range 9 { // more than the store has connections for snapshots
		export := must(r, pb.NewOperatorServiceClient(conn).ExportWorkflow, &pb.ExportWorkflowRequest{WorkflowId: "w"})
		exports.Go(func() {
			if _, err := export.Header(); err == nil {
				begun.Add(1)
			}
		})
	}
	poll.Until(r, "some are sending", func() bool { return begun.Load() >= 3 })
	r.equal(r.workflow("w").GetRecordedSteps(), uint32(1))
}

func TestTheLongestNamesFitInPostgreSQLsKeys(t *testing.T) {
	needsSharing(t)
	a := newRig(t)
	b, seed := a.peer(), uint64(0)
	longest := func(n int) string { // PostgreSQL would compress a key that repeats itself
		seed++
		return base64.RawURLEncoding.EncodeToString(noise(seed, n))[:n]
	}
	name := func() string { return longest(limit.Name) }
	step := func() string { return longest(limit.StepID) }
	id, unit := longest(limit.WorkflowID), name()
	open := &pb.OpenWorkflowRequest{
		WorkflowId: id,
		Name:       name(),
		Version:    name(),
		Owner:      name(),
		RequestId:  name(),
		Labels:     map[string]string{name(): name()},
	}
	must(a, a.agent.StartWorkflow, &pb.StartWorkflowRequest{
		WorkflowId: id,
		Name:       open.GetName(),
		Version:    open.GetVersion(),
		Labels:     open.GetLabels(),
	})
	lease := must(a, a.agent.OpenWorkflow, open).GetLease()
	a.equal(b.list(&pb.ListWorkflowsRequest{Name: open.GetName(), Labels: open.GetLabels()}), []string{id})
	checkpoint := name()
	a.save(marking(lease, checkpoint))

	parent, nested := guarded(lease, step()), guarded(lease, step())
	nested.ParentStepId, nested.RequestId, nested.InputHash = parent.GetStepId(), name(), noise(0, limit.Hash)
	a.begin(parent)
	b.begin(nested)
	must(a, a.agent.RecordSpend, &pb.RecordSpendRequest{Lease: lease, StepId: nested.GetStepId(), Unit: unit, Amount: 1, RequestId: name()})
	must(a, a.agent.FinishStep, success(lease, nested.GetStepId(), jsonValue("1")))
	must(a, a.agent.FinishStep, failure(lease, parent.GetStepId(), &pb.Error{Code: name(), Message: "no"}))
	a.release(lease)
	must(b, b.operator.ResolveStep, &pb.ResolveStepRequest{
		WorkflowId: id,
		StepId:     parent.GetStepId(),
		RequestId:  name(),
		Resolution: &pb.ResolveStepRequest_Done{Done: jsonValue("2")},
	})
	open.RequestId = name()
	lease = must(b, b.agent.OpenWorkflow, open).GetLease()

	receive := receiving(lease, step(), name())
	must(a, a.agent.BeginStep, receive)
	for range 2 { // one is taken, and one is queued
		must(b, b.agent.SignalWorkflow, &pb.SignalWorkflowRequest{
			WorkflowId: id,
			Signal:     receive.GetReceive().GetSignal(),
			DedupId:    name(),
		})
	}
	a.equal(a.replay(receive), jsonValue("null"))
	must(a, a.agent.BeginStep, sleeping(lease, step(), time.Hour))
	asked := step()
	a.ask(lease, asked)
	must(b, b.operator.DecideApproval, deciding(b.approvalOf(id, asked), yes))

	child, start, awaiting := longest(limit.WorkflowID), step(), step()
	poll.Until(a, "the child has started", func() bool { return a.replay(startingChild(lease, start, child)) != nil })
	must(a, a.agent.BeginStep, &pb.BeginStepRequest{
		Lease:  lease,
		StepId: awaiting,
		Wait:   &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: child}},
	})

	write := &pb.MemoryWrite{Namespace: name(), Key: longest(limit.MemoryKey), Change: &pb.MemoryWrite_Json{Json: "1"}}
	must(a, a.agent.BeginStep, writing(lease, step(), write))
	a.equal(must(b, b.memory.WriteMemory, &pb.WriteMemoryRequest{Write: write, RequestId: name()}).GetVersion(), uint64(2))
	must(b, b.memory.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: write.GetNamespace(), Governed: new(true)})
	must(b, b.operator.DecideApproval, deciding(must(a, a.memory.WriteMemory,
		&pb.WriteMemoryRequest{Write: write, RequestId: name()}).GetApprovalId(), yes))

	b.cancel(child)
	poll.Until(a, "the parent has heard", func() bool { return a.step(id, awaiting).GetError() != nil })
	a.save(marking(lease, name()))
	must(b, b.operator.ForkWorkflow, &pb.ForkWorkflowRequest{WorkflowId: id, Checkpoint: "2", ForkId: longest(limit.WorkflowID)})
	must(b, b.operator.RewindWorkflow, &pb.RewindWorkflowRequest{
		WorkflowId: id,
		Terms: &pb.RewindTerms{
			Checkpoint: checkpoint,
			RequestId:  name(),
			Effects:    &pb.EffectChoices{Others: pb.EffectChoice_EFFECT_CHOICE_KEEP},
		},
	})
	a.wantWhole()
}
