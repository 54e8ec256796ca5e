package sidecar_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// overwrite replaces a key of the workflow "w" behind the sidecar's back, or
// deletes it if value is nil.
func (r *rig) overwrite(space journal.Space, key string, value []byte) {
	r.Helper()
	r.overwriteIn("w", space, key, value)
}

func (r *rig) overwriteIn(log string, space journal.Space, key string, value []byte) {
	r.Helper()
	head, err := r.store.Head(r.ctx, log)
	r.ok(err)
	a := journal.NewAppend(log, head)
	a.Writes = []journal.Write{{Space: space, Key: key, Value: value, Delete: value == nil}}
	r.ok(r.store.Append(r.ctx, a))
}

func eventKey(sequence uint64) string { return string(binary.BigEndian.AppendUint64(nil, sequence)) }

func TestDamageFailsOnlyTheReadsThatTouchIt(t *testing.T) {
	const victimEvent = 13 // after the workflow's first two, and ten steps
	value := func(step int) []byte { return noise(uint64(step), 4000) }
	large := noise(100, 100<<10)
	event := eventKey(victimEvent)
	rot := func(marker []byte) func(*rig) {
		return func(r *rig) {
			onlyOnPebble(r.T, readsTheFiles)
			r.stop()
			r.disk.Rot(r.T, dataDir, ".sst", marker)
			r.start()
		}
	}
	for name, c := range map[string]struct {
		victim   []byte
		damage   func(*rig)
		sequence uint64
	}{
		"a table block with an event": {value(10), rot(value(10)[2000:2020]), victimEvent},
		"a table block with a chunk":  {large, rot(large[50_000:50_020]), victimEvent},
		"an event":                    {value(10), func(r *rig) { r.overwrite(journal.Events, event, []byte("junk")) }, victimEvent},
		"a missing event":             {value(10), func(r *rig) { r.overwrite(journal.Events, event, nil) }, victimEvent},
		"a chunk": {large, func(r *rig) {
			r.overwrite(journal.Chunks, r.firstChunk(), []byte("\x00junk"))
		}, victimEvent},
		"a missing chunk":       {large, func(r *rig) { r.overwrite(journal.Chunks, r.firstChunk(), nil) }, victimEvent},
		"a step entry":          {value(10), func(r *rig) { r.overwrite(journal.Entries, "s10", []byte("junk")) }, 0},
		"an emptied step entry": {value(10), func(r *rig) { r.overwrite(journal.Entries, "s10", []byte{}) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.complete(r.open("bystander"))
			lease := r.open("w")
			for step := range 21 {
				v := value(step)
				if step == 10 {
					v = c.victim
				}
				r.record(lease, fmt.Sprint(step), dataValue(v))
			}
			c.damage(r)

			for range 2 {
				r.refused(try(r, r.agent.BeginStep, plain(lease, "10")), damaged, "stepkeep verify w")
				r.refused(try(r, r.operator.GetStep, &pb.GetStepRequest{WorkflowId: "w", StepId: "10"}), damaged)
			}
			for _, step := range []int{5, 15} {
				r.equal(r.replay(plain(lease, fmt.Sprint(step))), dataValue(value(step)))
			}
			r.record(lease, "new", jsonValue("1"))
			r.equal(len(r.list(&pb.ListWorkflowsRequest{})), 2)

			bad := r.damage()
			r.equal(len(bad), 1)
			r.equal(bad["w"].GetDamagedSequence(), c.sequence)
			if c.sequence == 0 && !strings.Contains(bad["w"].GetDamage(), "s10") {
				t.Errorf("Verify does not name the entry: %v", bad["w"])
			}

			r.cancel("w")
			r.delete("w")
			r.record(r.open("w"), "10", dataValue(c.victim))
			r.restart()
			r.equal(r.step("w", "10").GetResult(), dataValue(c.victim))
			r.wantWhole()
		})
	}
}

func (r *rig) firstChunk() string {
	for pair, err := range r.store.Scan(r.ctx, journal.Range{Log: "w", Space: journal.Chunks}) {
		r.ok(err)
		return pair.Key
	}
	return ""
}

func TestADamagedRecordIsNeverTakenForANewWorkflow(t *testing.T) {
	for name, record := range map[string][]byte{"junk": []byte("junk"), "missing": nil} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.complete(r.open("bystander"))
			r.open("w")
			r.overwrite(journal.Entries, "w", record)
			r.restart()

			r.refused(try(r, r.agent.OpenWorkflow, opening("w")), damaged)
			r.refused(try(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "w"}), damaged)
			page := must(r, r.operator.ListWorkflows, &pb.ListWorkflowsRequest{})
			r.equal(page.GetDamagedWorkflowIds(), []string{"w"})
			r.equal(len(page.GetWorkflows()), 1)
			r.equal(len(r.damage()), 1)
		})
	}
}

func TestHistoryIsListedUpToItsDamage(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.record(lease, "a", jsonValue("1"))
	r.record(lease, "b", jsonValue("2"))
	r.overwrite(journal.Events, eventKey(3), nil)

	page := must(r, r.operator.ListEvents, &pb.ListEventsRequest{WorkflowId: "w"})
	r.equal(len(page.GetEvents()), 2)
	r.refused(try(r, r.operator.ListEvents, &pb.ListEventsRequest{WorkflowId: "w", PageToken: page.GetNextPageToken()}), damaged, "event 3")
	r.refused(try(r, r.agent.ReadOutcomes, &pb.ReadOutcomesRequest{Lease: lease}), damaged, "event 3")
}

func TestADamagedBlobIsNeverReadToACleanEnd(t *testing.T) {
	r := newRig(t)
	ref := r.upload("w", noise(1, 1<<20))
	r.overwrite(journal.Chunks, r.firstChunk(), nil)
	_, err := r.readBlob("w", ref)
	r.refused(err, damaged, "chunk")
}
