package sidecar_test

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func TestAStateComesBackByteForByteWithItsNumberVersionAndStep(t *testing.T) {
	r := newRig(t)
	for i, state := range []*pb.Value{
		jsonValue("\r\n{\"b\": 1.50, \"a\": 12345678901234567890123, \"b\": \"\\u00e9é\"}\r\n"),
		dataValue([]byte{0, 0xff, '\n'}),
		dataValue(nil),
		dataValue(noise(1, 20<<10)),
	} {
		req := saving(state)
		req.Version, req.LastCompletedStep = fmt.Sprint("v", i), fmt.Sprint("extract-", i)
		saved := r.save(req)
		r.losePower()
		got := must(r, r.agent.LoadCheckpoint, loading("w"))
		r.equal(got, &pb.LoadCheckpointResponse{Checkpoint: saved, State: state})
		r.equal([]any{saved.GetNumber(), saved.GetVersion(), saved.GetLastCompletedStep()},
			[]any{uint32(i + 1), req.GetVersion(), req.GetLastCompletedStep()})
	}
	r.equal(r.save(saving(nil)).GetLastCompletedStep(), "extract-3")
	r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), jsonValue("null"))
	r.wantWhole()
}

func TestLoadNamesTheUncertainSteps(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.record(lease, "quote", jsonValue("1"))
	r.save(marking(lease, "quoted"))
	key := r.begin(guarded(lease, "pay")).GetIdempotencyKey()
	r.refused(try(r, r.agent.SaveCheckpoint, saving(nil)), busy)
	r.release(lease)

	got := must(r, r.agent.LoadCheckpoint, loading("w"))
	r.equal(got.GetCheckpoint().GetLastCompletedStep(), "quote")
	r.equal(each(got.GetUncertainSteps(), (*pb.Step).GetIdempotencyKey), []string{key})
	last := saving(nil)
	last.Complete = true
	r.refused(try(r, r.agent.SaveCheckpoint, last), wrongState, "checkpoint 2 is saved", "stepkeep resolve w pay")
	r.equal(r.workflow("w").GetState(), statePending)
}

func TestOneOfManySaversOnTheSameCheckpointWins(t *testing.T) {
	r := newRig(t)
	for newest := range uint32(5) {
		var savers sync.WaitGroup
		var winner, wins atomic.Int32
		for i := range int32(8) {
			savers.Go(func() {
				req := saving(jsonValue(fmt.Sprint(i)))
				req.IfNewest = &newest
				if err := try(r, r.agent.SaveCheckpoint, req); err != nil {
					r.refused(err, conflict, fmt.Sprintf("is %d, not %d", newest+1, newest), "stepkeep checkpoint load w")
					return
				}
				wins.Add(1)
				winner.Store(i)
			})
		}
		savers.Wait()
		r.equal(wins.Load(), int32(1))
		r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), jsonValue(fmt.Sprint(winner.Load())))
	}
}

func TestTheLastSaveCompletesTheWorkflowWithItsState(t *testing.T) {
	r := newRig(t)
	last := saving(dataValue(noise(1, 10<<10)))
	last.Complete, last.RequestId, last.IfNewest = true, "last", new(uint32(0))
	repeat(r, &r.agent, pb.AgentServiceClient.SaveCheckpoint, last)
	r.equal(must(r, r.agent.OpenWorkflow, opening("w")).GetResult(), last.GetState())
	r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), last.GetState())
	r.refused(try(r, r.agent.SaveCheckpoint, saving(nil)), wrongState, "is completed")
	r.wantWhole()
}

func checkpointEntry(n uint32) string {
	return string(binary.BigEndian.AppendUint64([]byte("k"), ^uint64(n)))
}

func TestLoadReportsADamagedCheckpointAndReturnsTheOneBefore(t *testing.T) {
	for name, damage := range map[string]func(*rig, *pb.Checkpoint){
		"a chunk":          func(r *rig, _ *pb.Checkpoint) { r.overwrite(journal.Chunks, r.firstChunk(), []byte("\x00junk")) },
		"a missing chunk":  func(r *rig, _ *pb.Checkpoint) { r.overwrite(journal.Chunks, r.firstChunk(), nil) },
		"its event":        func(r *rig, c *pb.Checkpoint) { r.overwrite(journal.Events, eventKey(c.GetSequence()), []byte("junk")) },
		"its entry":        func(r *rig, _ *pb.Checkpoint) { r.overwrite(journal.Entries, checkpointEntry(3), []byte("junk")) },
		"an emptied entry": func(r *rig, _ *pb.Checkpoint) { r.overwrite(journal.Entries, checkpointEntry(3), []byte{}) },
		"a missing entry":  func(r *rig, _ *pb.Checkpoint) { r.overwrite(journal.Entries, checkpointEntry(3), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.save(saving(jsonValue("1")))
			r.save(saving(jsonValue("2")))
			damage(r, r.save(saving(dataValue(noise(1, 20<<10)))))

			got := must(r, r.agent.LoadCheckpoint, loading("w"))
			r.equal(got.GetState(), jsonValue("2"))
			r.equal(numbers(got.GetSkipped()), []uint32{3})
			r.equal(got.GetSkipped()[0].GetDamage() != "", true)
			r.equal(r.ledger("w").GetTrusted().GetNumber(), uint32(2))
			r.equal(len(r.damage()), 1)
			r.refused(try(r, r.agent.LoadCheckpoint, &pb.LoadCheckpointRequest{WorkflowId: "w", Checkpoint: "3"}), damaged)

			listed := numbers(r.checkpoints(&pb.ListCheckpointsRequest{WorkflowId: "w"}))
			r.equal(listed[len(listed)-2:], []uint32{2, 1})
			r.equal(r.save(saving(jsonValue("4"))).GetNumber(), uint32(4))
			r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), jsonValue("4"))
		})
	}
}

func TestLoadSaysNotFoundOnlyIfThereIsNoCheckpoint(t *testing.T) {
	r := newRig(t)
	load := func() error { return try(r, r.agent.LoadCheckpoint, loading("w")) }
	r.refused(load(), notFound)
	r.release(r.open("w"))
	r.refused(load(), notFound, "stepkeep checkpoint save w")

	brief := saving(jsonValue("1"))
	brief.ValidFor = durationpb.New(time.Hour)
	saved := r.save(brief)
	r.pass(time.Hour - 1)
	r.ok(load())
	r.pass(1)
	r.refused(load(), wrongState, "is stale")
	r.equal(must(r, r.agent.LoadCheckpoint, &pb.LoadCheckpointRequest{WorkflowId: "w", Checkpoint: "1"}).GetCheckpoint().GetState(), stale)
	must(r, r.operator.AuditCheckpoint, auditing("1", false))
	r.refused(load(), wrongState, "is rejected")
	must(r, r.operator.AuditCheckpoint, auditing("1", true))
	r.ok(load())
	r.overwrite(journal.Events, eventKey(saved.GetSequence()), nil)
	r.refused(load(), damaged, "stepkeep checkpoint list w")
}

func TestCheckpointsAreListedNewestFirstAndMatchEveryFilter(t *testing.T) {
	r := newRig(t)
	save := func(names ...string) {
		for _, name := range names {
			r.save(&pb.SaveCheckpointRequest{WorkflowId: "w", Name: name})
		}
	}
	save("draft", "review", "draft 2", "review", "draft 3")
	must(r, r.operator.RewindWorkflow, rewinding("draft 2"))
	save("review")
	for want, filter := range map[string]*pb.ListCheckpointsRequest{
		"[6 3 2 1]":     {},
		"[6 5 4 3 2 1]": {IncludeSetAside: true},
		"[3 1]":         {NamePrefix: "draft"},
		"[6 4 2]":       {NamePrefix: "r", IncludeSetAside: true},
		"[]":            {NamePrefix: "x"},
	} {
		for _, size := range []uint32{0, 1, 2, 1 << 31} {
			filter.WorkflowId, filter.PageSize = "w", size
			r.equal(fmt.Sprint(numbers(r.checkpoints(filter))), want)
		}
	}
	r.refused(try(r, r.operator.ListCheckpoints, &pb.ListCheckpointsRequest{WorkflowId: "other"}), notFound)
}

func TestALoopResumesAtItsNewestTurnAndItsOutcomesLeaveOutTheOthers(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.record(lease, "before", jsonValue("0"))
	newest := &pb.LoadCheckpointRequest{WorkflowId: "w", LoopId: "loop"}
	r.equal(must(r, r.agent.LoadCheckpoint, newest), &pb.LoadCheckpointResponse{})
	for turn := range uint64(4) {
		r.save(&pb.SaveCheckpointRequest{
			Lease:  lease,
			StepId: fmt.Sprint("loop/", turn),
			Name:   "loop",
			State:  jsonValue(fmt.Sprint(turn)),
			Turn:   &pb.Turn{LoopId: "loop", Number: turn},
		})
		r.record(lease, fmt.Sprintf("loop/%d/think", turn+1), jsonValue("1"))
	}
	got := must(r, r.agent.LoadCheckpoint, newest)
	r.equal([]any{got.GetState(), got.GetCheckpoint().GetTurn().GetNumber()}, []any{jsonValue("3"), uint64(3)})
	r.equal((&replay{rig: r, lease: lease}).readAll(), []string{"before", "loop/4/think"})
}

func TestACheckpointIsShownToNobodyBeforeItsSync(t *testing.T) {
	r := newRig(t)
	r.save(saving(jsonValue("1")))
	req := saving(jsonValue("2"))
	req.RequestId = "second"
	hiddenUntilSynced(r, func() error { return try(r, r.agent.SaveCheckpoint, req) }, map[string]func() (bool, error){
		"a resend": func() (bool, error) { return true, try(r, r.agent.SaveCheckpoint, req) },
		"LoadCheckpoint": func() (bool, error) {
			resp, err := r.agent.LoadCheckpoint(r.ctx, loading("w"))
			return resp.GetCheckpoint().GetNumber() == 2, err
		},
		"ListCheckpoints": func() (bool, error) {
			resp, err := r.operator.ListCheckpoints(r.ctx, &pb.ListCheckpointsRequest{WorkflowId: "w"})
			return len(resp.GetCheckpoints()) == 2, err
		},
		"GetLedger": func() (bool, error) {
			resp, err := r.operator.GetLedger(r.ctx, &pb.GetLedgerRequest{WorkflowId: "w"})
			return resp.GetTrusted().GetNumber() == 2, err
		},
	})
}

func TestASnapshotThatCouldNeverBeRestoredIsRefused(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.save(marking(lease, "start", r.snapshot("dir")))
	must(r, r.agent.Rewind, &pb.RewindRequest{Lease: lease, Terms: &pb.RewindTerms{Checkpoint: "start"}})
	lease = r.open("w")
	refusesEach := func(use func(*pb.Snapshot) error) {
		t.Helper()
		before := r.workflow("w")
		elsewhere, wrongSize := r.upload("other", noise(1, 10<<10)), r.upload("w", noise(2, 10<<10))
		wrongSize.Size++
		r.refused(use(&pb.Snapshot{Environment: "dir", Blob: refOf([]byte("never sent"))}), notFound)
		r.refused(use(r.snapshot("dir", r.upload("w", []byte("there")), refOf([]byte("never sent")))), notFound)
		r.refused(use(r.snapshot("dir", elsewhere)), notFound)
		r.refused(use(r.snapshot("dir", wrongSize)), notFound)
		r.refused(use(r.snapshot("dir", &pb.BlobRef{Sha256: []byte("short")})), invalid, "SnapshotData")
		r.refused(use(&pb.Snapshot{Environment: "dir", Blob: r.upload("w", []byte("\xff\xff"))}), invalid,
			`"dir" is not an encoded SnapshotData`)
		r.equal(r.workflow("w"), before)
	}
	refusesEach(func(s *pb.Snapshot) error { return try(r, r.agent.RecordRestore, savedForUndo(lease, 1, s)) })
	must(r, r.agent.RecordRestore, restored(lease, 1, "dir"))
	refusesEach(func(s *pb.Snapshot) error { return try(r, r.agent.SaveCheckpoint, marking(lease, "next", s)) })
	r.equal(r.save(marking(lease, "next", r.snapshot("dir"))).GetNumber(), uint32(2))
	r.wantWhole()
}

func TestASnapshotIsRefusedIfABodyRanWhileItWasTaken(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	peek, req := marking(lease, "c"), marking(lease, "c", r.snapshot("dir"))
	peek.Peek = true
	req.SinceSequence = must(r, r.agent.SaveCheckpoint, peek).GetSequence()
	r.begin(plain(lease, "edit"))
	r.refused(try(r, r.agent.SaveCheckpoint, req), invalid, "while a step's body runs")
	must(r, r.agent.FinishStep, success(lease, "edit", jsonValue("1")))
	r.refused(try(r, r.agent.SaveCheckpoint, req), invalid, "while a step's body runs")
	req.SinceSequence = must(r, r.agent.SaveCheckpoint, peek).GetSequence()
	r.equal(r.save(req).GetSnapshots(), req.GetSnapshots())
}

func TestVerifyFindsADamagedPartOfASnapshot(t *testing.T) {
	r := newRig(t)
	part := r.upload("w", noise(1, 20<<10))
	chunk := r.firstChunk()
	saved := r.save(marking(r.open("w"), "c", r.snapshot("dir", part)))
	r.wantWhole()
	r.overwrite(journal.Chunks, chunk, []byte("\x00junk"))
	r.equal(r.damage()["w"].GetDamagedSequence(), saved.GetSequence()+1)
	r.refused(try(r, r.operator.ForkWorkflow, forking("c")), damaged)
	r.refused(try(r, r.agent.OpenWorkflow, opening("fork")), wrongState, "not complete")
}

func TestAFullDiskRefusesNewCheckpointsAndMemoryAndKeepsTheWayBackOpen(t *testing.T) {
	onlyOnPebble(t, fillsTheDisk)
	r := newRig(t)
	first := saving(jsonValue("1"))
	first.RequestId = "first"
	r.save(first)
	r.save(saving(jsonValue("2")))
	written := &pb.WriteMemoryRequest{Write: put("k", "1"), RequestId: "first"}
	must(r, r.memory.WriteMemory, written)
	lease := r.open("running")

	r.disk.Leave(0)
	poll.Until(r, "the store notices", func() bool { return r.store.Room() != nil })
	newWork := func() []error {
		return []error{
			try(r, r.agent.SaveCheckpoint, saving(nil)),
			try(r, r.agent.SaveCheckpoint, marking(lease, "c")),
			try(r, r.agent.SaveCheckpoint, &pb.SaveCheckpointRequest{WorkflowId: "new"}),
			try(r, r.agent.DeclarePlan, &pb.DeclarePlanRequest{WorkflowId: "planned", Plan: &pb.Plan{Objective: "ship"}}),
			try(r, r.operator.ForkWorkflow, forking("1")),
			try(r, r.memory.WriteMemory, &pb.WriteMemoryRequest{Write: put("k", "2")}),
			try(r, r.agent.BeginStep, writing(lease, "s", put("k", "2"))),
		}
	}
	for _, err := range newWork() {
		r.refused(err, noSpace, "MiB free")
	}
	r.equal(r.save(first).GetNumber(), uint32(1))
	r.equal(must(r, r.memory.WriteMemory, written).GetVersion(), uint64(1))
	must(r, r.operator.AuditCheckpoint, auditing("2", false))
	must(r, r.operator.RewindWorkflow, rewinding("@trusted"))
	r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), jsonValue("1"))
	r.equal(each(r.changes(0), (*pb.Memory).GetJson), []string{"1"})
	r.equal(len(r.list(&pb.ListWorkflowsRequest{})), 2)

	r.disk.Leave(500 << 20)
	poll.Until(r, "the store notices", func() bool { return r.store.Room() == nil })
	for _, err := range newWork() {
		r.ok(err)
	}
	r.wantWhole()
}

func TestARestoreThatHasTouchedNothingCanBeGivenUp(t *testing.T) {
	r := newRig(t)
	r.save(marking(r.open("w"), "c", r.snapshot("dir")))
	must(r, r.operator.RewindWorkflow, rewinding("c"))
	must(r, r.agent.CloseWorkflow, faulting(r.open("w"), 0, "a part is damaged"))
	undo := repeat(r, &r.operator, pb.OperatorServiceClient.UndoRestore, &pb.UndoRestoreRequest{WorkflowId: "w", RequestId: "once"})
	r.equal(undo.GetRestore(), &pb.Restore{Number: 2, Undoes: 1})
	r.equal(must(r, r.operator.GetRestore, &pb.GetRestoreRequest{WorkflowId: "w"}).GetRestore(), undo.GetRestore())
	r.refused(try(r, r.operator.GetRestore, &pb.GetRestoreRequest{WorkflowId: "w", Restore: 3}), notFound)
	r.record(r.open("w"), "next", jsonValue("1"))
	r.wantWhole()
}
