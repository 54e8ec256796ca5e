package workflow

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// The keys of a workflow's entries:
//
//	'w'            -> storedv1.Workflow
//	's' step_id    -> storedv1.Step
//	'o' step_id    -> nothing; the step is open, so it is found without a scan of all
const (
	workflowKey = "w"
	stepPrefix  = "s"
	openPrefix  = "o"
)

// A Write sets or deletes an entry of the workflow or a key of the shared index.
type Write struct {
	Index  bool
	Key    string
	Value  []byte
	Delete bool
}

// Load reads a workflow, which need not exist. It keeps the claims of an
// earlier State of the same execution, if it is given one.
func Load(id string, source Source, earlier *State) (*State, error) {
	s := &State{ID: id}
	b, err := source.Entry(workflowKey)
	if err != nil || b == nil {
		return s, err
	}
	s.record = &storedv1.Workflow{}
	if err := proto.Unmarshal(b, s.record); err != nil || s.record.GetCreated() == nil {
		return nil, damaged(id, "its record")
	}
	if earlier != nil && s.Owned() && proto.Equal(earlier.opened(), s.opened()) {
		s.claims = earlier.claims
	}
	return s, nil
}

func damaged(id, what string) error {
	return refusal.New(pb.Reason_REASON_DAMAGED, "workflow %q: %s is damaged; see: %s", id, what, command("verify", id))
}

// A stepEntry is a step as a Tx has read and perhaps changed it.
type stepEntry struct {
	step    *storedv1.Step // nil if there is none
	wasOpen bool
	changed bool
}

func (tx *Tx) entry(id string) *stepEntry {
	if entry := tx.steps[id]; entry != nil {
		return entry
	}
	entry := &stepEntry{}
	b, err := tx.source.Entry(stepPrefix + id)
	tx.spoil(err)
	if b != nil {
		entry.step = &storedv1.Step{}
		if proto.Unmarshal(b, entry.step) != nil || entry.step.GetClaim() == nil {
			tx.spoil(damaged(tx.ID, "the entry of step "+quote(id)))
			entry.step = nil
		}
		entry.wasOpen = isOpen(entry.step)
	}
	if tx.steps == nil {
		tx.steps = map[string]*stepEntry{}
	}
	tx.steps[id] = entry
	return entry
}

// step returns a step as the events have it, or nil.
func (tx *Tx) step(id string) *storedv1.Step { return tx.entry(id).step }

// changeStep is how apply changes a step, so that the counts follow.
func (tx *Tx) changeStep(id string, change func(*storedv1.Step)) {
	entry := tx.entry(id)
	if entry.step == nil {
		entry.step = &storedv1.Step{Claim: &pb.Claim{}, FirstSequence: tx.record.GetSequence()}
		tx.record.Steps++
	}
	if n := tx.counter(entry.step.GetState()); n != nil {
		*n--
	}
	change(entry.step)
	if n := tx.counter(entry.step.GetState()); n != nil {
		*n++
	}
	entry.changed = true
}

func (tx *Tx) counter(state pb.StepState) *uint32 {
	switch state {
	case succeeded, failed:
		return &tx.record.RecordedSteps
	case running:
		return &tx.record.RunningSteps
	case uncertain:
		return &tx.record.UncertainSteps
	case retrying:
		return &tx.record.RetryingSteps
	default:
		return nil
	}
}

// isOpen reports whether the end of an execution, or its return, concerns a step.
func isOpen(step *storedv1.Step) bool {
	state := step.GetState()
	return state == running || state == uncertain || state == retrying || step.GetLapsed()
}

// openSteps returns the IDs of the open steps, in order.
func (tx *Tx) openSteps() []string {
	for key, err := range tx.source.Keys(openPrefix) {
		if tx.spoil(err); err == nil {
			tx.entry(strings.TrimPrefix(key, openPrefix))
		}
	}
	var ids []string
	for id, entry := range tx.steps {
		if isOpen(entry.step) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Dropped reports whether the decision is to delete the workflow.
func (tx *Tx) Dropped() bool { return tx.dropped }

// Writes returns the changes to entries and to the index that go with the events.
func (tx *Tx) Writes() []Write {
	writes := tx.indexWrites(make([]Write, 0, 2+len(tx.steps)))
	if tx.record == nil {
		return writes
	}
	writes = append(writes, Write{Key: workflowKey, Value: marshal(tx.record)})
	for _, id := range slices.Sorted(maps.Keys(tx.steps)) {
		entry := tx.steps[id]
		if !entry.changed {
			continue
		}
		writes = append(writes, Write{Key: stepPrefix + id, Value: marshal(entry.step)})
		if open := isOpen(entry.step); open != entry.wasOpen {
			writes = append(writes, Write{Key: openPrefix + id, Delete: !open})
		}
	}
	return writes
}
