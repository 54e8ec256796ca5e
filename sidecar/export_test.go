package sidecar_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/records"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func (r *rig) export(id string) []*pb.Record {
	r.Helper()
	pages, err := drain(must(r, r.operator.ExportWorkflow, &pb.ExportWorkflowRequest{WorkflowId: id}))
	r.ok(err)
	return slices.Concat(each(pages, (*pb.ExportWorkflowResponse).GetRecords)...)
}

func (r *rig) tryImport(all []*pb.Record) error {
	stream, err := r.operator.ImportWorkflow(r.ctx)
	r.ok(err)
	for page := range slices.Chunk(all, 50) {
		if errors.Is(stream.Send(&pb.ImportWorkflowRequest{Records: page}), io.EOF) {
			break
		}
	}
	_, err = stream.CloseAndRecv()
	return err
}

func (r *rig) asFile(all []*pb.Record) *bytes.Buffer {
	var file bytes.Buffer
	for _, record := range all {
		r.ok(records.Write(&file, record))
	}
	return &file
}

// wantNothingOf checks the store itself, where no call would show what is left.
func (r *rig) wantNothingOf(id string) {
	r.Helper()
	if r.holdsAnyOf(id) {
		r.Fatalf("the store holds something of %q", id)
	}
}

func (r *rig) holdsAnyOf(id string) bool {
	for _, space := range []journal.Space{journal.Events, journal.Entries, journal.Chunks, journal.Index} {
		for pair, err := range r.store.Scan(r.ctx, journal.Range{Log: id, Space: space}) {
			r.ok(err)
			if space != journal.Index || bytes.HasSuffix([]byte(pair.Key), []byte(id)) {
				return true
			}
		}
	}
	return false
}

func sleeping(lease, step string, d time.Duration) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Lease: lease, StepId: step, Wait: &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(d)}}
}

func TestAnImportedWorkflowGoesOnWhereItWasExported(t *testing.T) {
	from, to, large, file := newRig(t), newRig(t), noise(1, scaled(60<<10, 16<<20)), noise(2, 10<<10)
	lease := from.open("w")
	from.record(lease, "large", blobValue(from.upload("w", large)))
	from.record(lease, "empty", dataValue(nil))
	part := from.upload("w", file)
	snapshot := from.snapshot("dir", part)
	from.save(marking(lease, "c", snapshot))
	from.ask(lease, "approve")
	must(from, from.agent.BeginStep, sleeping(lease, "nap", time.Hour))
	key := from.begin(guarded(lease, "pay")).GetIdempotencyKey()
	exported := from.export("w")

	var read []*pb.Record
	for next := records.Read(from.asFile(exported)); len(read) < len(exported); {
		record, err := next()
		from.ok(err)
		read = append(read, record)
	}
	to.ok(to.tryImport(read))
	imported := to.workflow("w")
	to.ok(to.tryImport(read))
	to.equal(to.workflow("w"), imported)
	to.wantWhole()

	history := from.history("w", 0)
	to.equal(to.history("w", 0)[:len(history)], history)
	to.equal(history[len(history)-1].GetHash(), exported[1].GetBegin().GetHeadHash())
	to.equal(imported.GetBehind(), true)
	must(to, to.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w", CaughtUp: true})
	to.refused(to.renew(lease), leaseLost)
	to.equal(to.pending(&pb.ListApprovalsRequest{}), []string{"w/approve"})
	must(to, to.operator.DecideApproval, deciding(from.approvalOf("w", "approve"), yes))
	to.skip(time.Hour)
	poll.Until(to, "its timer fires", func() bool { return to.step("w", "nap").GetStep().GetState() == pb.StepState_STEP_STATE_SUCCEEDED })

	to.losePower()
	lease = to.open("w")
	to.equal(refOf(to.bytesOf("w", to.replay(plain(lease, "large")))), refOf(large))
	to.equal(to.checkpoints(&pb.ListCheckpointsRequest{WorkflowId: "w"})[0].GetSnapshots(), []*pb.Snapshot{snapshot})
	to.equal(to.bytesOf("w", blobValue(part)), file)
	to.equal(must(to, to.agent.BeginStep, guarded(lease, "pay")).GetUncertain().GetIdempotencyKey(), key)

	to.refused(from.tryImport(to.export("w")), conflict, "another history")
	to.cancel("w")
	to.delete("w")
	to.wantNothingOf("w")
}

func TestATranscriptsExportIsLinearInSize(t *testing.T) {
	const turnSize = 5000
	turns := scaled(30, 600)
	r, text := newRig(t), []byte(base64.StdEncoding.EncodeToString(noise(1, turns*turnSize)))
	lease := r.open("w")
	for turn := 1; turn <= turns; turn++ {
		r.record(lease, fmt.Sprint(turn), dataValue(text[:turn*turnSize]))
	}
	size := r.asFile(r.export("w")).Len()
	t.Logf("%d turns, %d bytes of text: an export of %d bytes", turns, turns*turnSize, size)
	if size > 5*turns*turnSize {
		t.Error("that is over five times the text")
	}
}

func TestAStepsInputIsInNoExport(t *testing.T) {
	r := newRig(t)
	_, err := client.Execute(r.ctx, r.sdk(), "w", func(ctx context.Context) (string, error) {
		return client.Run(ctx, "pay", func(context.Context) (string, error) { return "a receipt", nil }, client.Input("a secret"),
			client.AtMostOnce())
	})
	r.ok(err)
	raw, err := proto.Marshal(&pb.BackupResponse{Records: slices.Concat(r.export("w"), r.backup())}) // where base64 hides nothing
	r.ok(err)
	r.equal(bytes.Contains(raw, []byte("a receipt")), true)
	r.equal(bytes.Contains(raw, []byte("a secret")), false)
}

func TestAnExportThatWasTamperedWithIsRefusedAndLeavesNothing(t *testing.T) {
	from, to := newRig(t), newRig(t)
	lease := from.open("w")
	from.record(lease, "large", dataValue(noise(1, 10<<10)))
	from.record(lease, "small", jsonValue("100"))
	from.complete(lease)
	good := from.export("w")
	index := func(match func(*pb.Record) bool) int { return slices.IndexFunc(good, match) }
	chunk, root := index(func(r *pb.Record) bool { return r.GetChunk() != nil }), index(func(r *pb.Record) bool { return r.GetRoot() != nil })
	small, last := index(func(r *pb.Record) bool { return r.GetEvent().GetJson() == "100" }), len(good)-2

	type file = []*pb.Record
	edited := func(edit func(file)) file {
		f := each(good, proto.CloneOf)
		edit(f)
		return f
	}
	without := func(i int) file { return slices.Delete(slices.Clone(good), i, i+1) }
	cases := []struct {
		file    file
		mention string
	}{
		{edited(func(f file) { f[0].GetManifest().Format = 3 }), "upgrade stepkeep"},
		{edited(func(f file) { f[0].GetManifest().Backup = true }), "stepkeep restore"},
		{edited(func(f file) { f[1].GetBegin().WorkflowId = "v" }), "was changed"},
		{edited(func(f file) { f[1].GetBegin().Namespace = "n" }), "not the export"},
		{edited(func(f file) { f[1].GetBegin().HeadHash[0]++ }), "was changed"},
		{edited(func(f file) { f[1].GetBegin().Sequence-- }), "more than"},
		{edited(func(f file) { f[chunk].GetChunk()[0]++ }), "is missing"},
		{edited(func(f file) { f[root].GetRoot().Height = 200 }), "malformed"},
		{edited(func(f file) { f[small].GetEvent().Payload = &pb.ChainedEvent_Json{Json: "900"} }), "digest"},
		{edited(func(f file) { f[small].GetEvent().Chained[12]++ }), "hash"},
		{edited(func(f file) { f[last].GetEvent().Chained[12]++ }), "hash"},
		{edited(func(f file) { f[small], f[small-1] = f[small-1], f[small] }), "malformed"},
		{slices.Insert(slices.Clone(good), small, good[small]), "malformed"},
		{slices.Concat(good, good), "after its end"},
		{without(0), "manifest"}, {without(chunk), "is missing"}, {without(root), "is missing"}, {without(last), "of its"},
	}
	for _, c := range cases {
		to.refused(to.tryImport(c.file), invalid, c.mention)
		to.wantNothingOf("w")
	}
	for n := range good {
		to.refused(to.tryImport(good[:n]), invalid, "cut short")
		to.wantNothingOf("w")
	}
	to.wantNothingOf("v")
	to.ok(to.tryImport(good))
	to.equal(to.export("w"), good)
}

func TestACrashDuringAnImportLeavesNoWorkflow(t *testing.T) {
	from := newRig(t)
	from.record(from.open("w"), "step", dataValue(noise(1, 10<<10)))
	exported := from.export("w")

	r := newRig(t)
	crash := func() {
		stream, err := r.operator.ImportWorkflow(r.ctx)
		r.ok(err)
		r.ok(stream.Send(&pb.ImportWorkflowRequest{Records: exported[:len(exported)-1]}))
		poll.Until(r, "its records are staged", func() bool { return r.holdsAnyOf("w") })
		r.cutPower()
		r.ok(stream.CloseSend())
		r.restart()
		r.equal(r.holdsAnyOf("w"), true)
		r.refused(try(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "w"}), notFound)
		r.equal(len(r.list(&pb.ListWorkflowsRequest{})), 0)
		r.wantWhole()
	}
	crash()
	poll.Until(r, "they are collected", func() bool { r.skip(24 * time.Hour); return !r.holdsAnyOf("w") })

	crash()
	r.begin(plain(r.open("w"), "step"))
	r.wantWhole()
}

func TestAnUploadIsCollectedOnlyIfItsWorkflowNeverComes(t *testing.T) {
	r, value := newRig(t), noise(1, 10<<10)
	r.upload("never", value)
	input := blobValue(r.upload("comes", value))
	r.release(must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "comes", Input: input}).GetLease())
	r.pass(12 * time.Hour)
	r.upload("late", value)
	r.pass(12 * time.Hour)
	r.restart()
	poll.Until(r, "the old upload is gone", func() bool { return !r.holdsAnyOf("never") })
	r.equal(r.hasChunks("late"), true)
	r.equal(r.bytesOf("comes", input), value)
	r.wantWhole()
}
