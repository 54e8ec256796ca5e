package sidecar_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
)

// deltaOf returns the raw value that parts make from base, and that value as a delta.
func deltaOf(base []byte, parts ...*pb.DeltaPart) (whole []byte, delta *pb.Value) {
	for _, part := range parts {
		whole = append(whole, base[part.GetOffset():][:part.GetLength()]...)
		whole = append(whole, part.GetData()...)
	}
	delta = blobValue(refOf(whole))
	delta.Delta = &pb.Delta{Base: refOf(base), Parts: parts}
	return whole, delta
}

// extending returns base with more after it, and that value as a delta.
func extending(base, more []byte) (whole []byte, delta *pb.Value) {
	return deltaOf(base, &pb.DeltaPart{Length: uint64(len(base)), Data: more})
}

func (r *rig) chunksOf(id string) (all []journal.Pair) {
	for pair, err := range r.store.Scan(r.ctx, journal.Range{Log: id, Space: journal.Chunks}) {
		r.ok(err)
		all = append(all, pair)
	}
	return all
}

func TestADeltaStoresWhatTheWholeValueWould(t *testing.T) {
	r := newRig(t)
	byDelta, byWhole := r.open("w"), r.open("whole")
	base := noise(1, 200<<10)
	r.record(byDelta, "base", dataValue(base))
	r.record(byWhole, "base", dataValue(base))
	for name, parts := range map[string][]*pb.DeltaPart{
		"the same":    {{Length: 200 << 10}},
		"longer":      {{Length: 200 << 10, Data: noise(2, 9000)}},
		"shorter":     {{Offset: 70_000, Length: 90_000}},
		"reordered":   {{Offset: 100_000, Length: 104_800, Data: []byte("x")}, {Length: 150_000}, {Length: 150_000}},
		"only new":    {{Data: noise(3, 20_000)}},
		"small":       {{Offset: 5, Length: 10, Data: []byte("x")}},
		"empty":       nil,
		"empty parts": {{}, {Offset: 200 << 10}, {Offset: 1, Length: 50_000}, {}},
	} {
		whole, delta := deltaOf(base, parts...)
		delta.Hints = []byte("hints")
		r.record(byDelta, name, delta)
		r.record(byWhole, name, &pb.Value{Kind: dataValue(whole).GetKind(), Hints: delta.GetHints()})
		r.equal(r.step("w", name).GetResult(), r.step("whole", name).GetResult())
	}
	r.equal(r.chunksOf("w"), r.chunksOf("whole"))
	r.losePower()
	r.wantWhole()
}

func TestAStateAndAWorkflowsResultCanBeDeltas(t *testing.T) {
	r := newRig(t)
	first := noise(1, 20<<10)
	r.save(saving(dataValue(first)))
	second, delta := extending(first, []byte("unleased"))
	r.save(saving(delta))
	r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), dataValue(second))

	s := r.attach()
	lease := s.open("leased")
	r.record(lease, "first", dataValue(first))
	save := marking(lease, "second")
	save.State = delta
	r.equal(s.call(callOf(save)).GetRefusal(), (*pb.Refusal)(nil))
	r.equal(must(r, r.agent.LoadCheckpoint, loading("leased")).GetState(), dataValue(second))

	third, delta := extending(second, []byte("the end"))
	for range 2 {
		r.equal(s.call(callOf(completion(lease, delta))).GetRefusal(), (*pb.Refusal)(nil))
	}
	r.equal(must(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "leased"}).GetResult(), dataValue(third))
	r.wantWhole()
}

func TestADeltaIsSafeToSendAgain(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	base := noise(1, 20<<10)
	r.record(lease, "base", dataValue(base))
	whole, delta := extending(base, []byte("more"))
	r.record(lease, "s", delta)
	sequence := r.workflow("w").GetSequence()
	must(r, r.agent.FinishStep, success(lease, "s", delta))
	r.restart()
	must(r, r.agent.FinishStep, success(lease, "s", delta))
	must(r, r.agent.FinishStep, success(lease, "s", dataValue(whole)))
	r.equal(r.workflow("w").GetSequence(), sequence)

	_, other := extending(base, []byte("other"))
	r.refused(try(r, r.agent.FinishStep, success(lease, "s", other)), conflict)
}

func TestADeltaCanExtendAValueThatNoMessageHolds(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	value := noise(1, 4<<20)
	r.record(lease, "0", blobValue(r.upload("w", value)))
	for i := range 2 {
		var delta *pb.Value
		value, delta = extending(value, noise(2, 5000))
		r.record(lease, fmt.Sprint(i+1), delta)
	}
	r.equal(refOf(r.bytesOf("w", r.replay(plain(lease, "2")))), refOf(value))
}

func TestTheBaseOfADeltaMustBeInItsOwnWorkflow(t *testing.T) {
	r := newRig(t)
	base := noise(1, 20<<10)
	_, delta := extending(base, []byte("more"))
	wantMissing := func(lease string) {
		t.Helper()
		chunks := r.chunksOf("w")
		r.begin(guarded(lease, "s"))
		sequence := r.workflow("w").GetSequence()
		r.refused(try(r, r.agent.FinishStep, success(lease, "s", delta)), notFound, "send the whole value")
		r.refused(try(r, r.agent.CloseWorkflow, completion(lease, delta)), notFound, "send the whole value")
		r.equal(r.workflow("w").GetSequence(), sequence)
		r.equal(r.chunksOf("w"), chunks)
	}
	r.record(r.open("another"), "base", dataValue(base))
	r.refused(try(r, r.agent.SaveCheckpoint, saving(delta)), notFound, "send the whole value")
	r.wantNothingOf("w")

	lease := r.open("w")
	wantMissing(lease)
	must(r, r.agent.FinishStep, success(lease, "s", dataValue(base)))
	r.record(lease, "delta", delta)
	r.cancel("w")
	r.delete("w")
	wantMissing(r.open("w"))
}

func TestAMalformedDeltaIsRefused(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	base := noise(1, 20<<10)
	r.record(lease, "base", dataValue(base))
	r.begin(plain(lease, "s"))
	chunks := r.chunksOf("w")
	for cause, spoil := range map[string]func(*pb.Value){
		"its blob must name": func(v *pb.Value) { v.Kind = jsonValue("1").GetKind() },
		"base.sha256":        func(v *pb.Value) { v.Delta.Base = nil },
		"another digest":     func(v *pb.Value) { v.GetBlob().Sha256[0]++ },
		"the parts make":     func(v *pb.Value) { v.GetBlob().Size++ },
		"is not JSON":        func(v *pb.Value) { v.GetBlob().Json = true },
		"part 1 has a range": func(v *pb.Value) { v.Delta.Parts[0].Offset = 1 },
		"part 2 has a range": func(v *pb.Value) {
			v.Delta.Parts = append(v.Delta.Parts, &pb.DeltaPart{Offset: 1, Length: math.MaxUint64})
		},
		"the base is":  func(v *pb.Value) { v.Delta.Base.Size = limit.DeltaValue + 1 },
		"the value is": func(v *pb.Value) { v.GetBlob().Size = limit.DeltaValue + 1 },
		"4097 parts":   func(v *pb.Value) { v.Delta.Parts = slices.Repeat(v.GetDelta().GetParts(), limit.DeltaParts+1) },
	} {
		_, delta := extending(base, []byte("more"))
		spoil(delta)
		r.refused(try(r, r.agent.FinishStep, success(lease, "s", delta)), invalid, cause)
	}
	r.equal(r.chunksOf("w"), chunks)

	_, delta := extending(base, []byte("more"))
	const elsewhere = "cannot be a delta"
	r.refused(try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "w", Input: delta}), invalid, elsewhere)
	r.refused(try(r, r.agent.SignalWorkflow, &pb.SignalWorkflowRequest{WorkflowId: "w", Signal: "s", Value: delta}), invalid, elsewhere)
	done := &pb.ResolveStepRequest{WorkflowId: "w", StepId: "s", Resolution: &pb.ResolveStepRequest_Done{Done: delta}}
	r.refused(try(r, r.operator.ResolveStep, done), invalid, elsewhere)
	must(r, r.agent.FinishStep, success(lease, "s", delta))
}

func TestADeltaNeverBuildsOnChunksThatAreLost(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	first := noise(1, 50<<10)
	r.record(lease, "first", dataValue(first))
	second, delta := extending(first, []byte("second"))
	r.record(lease, "second", delta)
	loseChunks := func() {
		for _, pair := range r.chunksOf("w") {
			if pair.Key[0] == 'c' {
				r.overwrite(journal.Chunks, pair.Key, nil)
			}
		}
	}

	loseChunks() // The sidecar still has the base in memory.
	third, delta := extending(second, []byte("third"))
	r.record(lease, "third", delta)
	r.equal(r.step("w", "third").GetResult(), dataValue(third))

	loseChunks()
	r.restart()
	_, delta = extending(third, []byte("fourth"))
	r.begin(plain(lease, "fourth"))
	r.refused(try(r, r.agent.FinishStep, success(lease, "fourth", delta)), notFound, "send the whole value")
}

func TestAValueThatWasRefusedIsNoBase(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	first := noise(1, 20<<10)
	r.record(lease, "first", dataValue(first))
	second, delta := extending(first, []byte("second"))
	r.refused(try(r, r.agent.FinishStep, success(lease, "first", delta)), conflict)

	_, onSecond := extending(second, []byte("third"))
	r.begin(plain(lease, "s"))
	r.refused(try(r, r.agent.FinishStep, success(lease, "s", onSecond)), notFound, "the delta's base")
	r.refused(try(r, r.agent.FinishStep, success(lease, "s", blobValue(refOf(second)))), notFound, "WriteBlob")
}

func TestAValueThatADeltaMadeIsNoBaseAfterADelete(t *testing.T) {
	r := newRig(t)
	first := noise(1, 20<<10)
	r.save(saving(dataValue(first)))
	second, delta := extending(first, []byte("second"))
	r.save(saving(delta))
	_, onSecond := extending(second, []byte("third"))
	elsewhere := &pb.SaveCheckpointRequest{WorkflowId: "another", State: onSecond}
	r.refused(try(r, r.agent.SaveCheckpoint, elsewhere), notFound, "the delta's base")
	r.cancel("w")
	r.delete("w")
	r.refused(try(r, r.agent.SaveCheckpoint, saving(onSecond)), notFound, "the delta's base")
}

// The deltas need more memory than they are given at once, and are more than a stream serves at once.
func TestManyDeltasOnOneStreamAreAllRecorded(t *testing.T) {
	const steps = 300
	r := newRig(t)
	s := r.attach()
	lease := s.open("w")
	base := noise(1, 500<<10)
	r.record(lease, "base", dataValue(base))
	var begins, finishes []*pb.Call
	results := map[string][]byte{}
	for i := range uint64(steps) {
		step := fmt.Sprint(i)
		whole, delta := deltaOf(base, &pb.DeltaPart{Length: 10_000, Data: []byte(step)})
		results[step] = whole
		begins = append(begins, beginCall(i+1, plain(lease, step)))
		finishes = append(finishes, finishCall(i+1, success(lease, step, delta)))
	}
	s.batch(begins...)
	for _, reply := range s.batch(finishes...) {
		r.equal(reply.GetFinishStep().GetState(), pb.StepState_STEP_STATE_SUCCEEDED)
	}
	for step, whole := range results {
		r.equal(refOf(r.step("w", step).GetResult().GetData()), refOf(whole))
	}
}
