package workflow

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// The keys of a workflow's entries:
//
//	'w'                        -> storedv1.Workflow
//	's' step_id                -> storedv1.Step
//	'o' step_id                -> nothing; the step is open, so it is found without a scan of all
//	'a' approval_id            -> storedv1.Approval
//	'c' workflow_id            -> storedv1.Child
//	'e' sequence:8             -> storedv1.Errand
//	'k' ^number:8              -> storedv1.Checkpoint
//	'n' name, 'l' loop_id      -> number:8, of the newest checkpoint that is not set aside
//	'p'                        -> pb.Plan
//	'b'                        -> storedv1.Snapshots
//	'r' number:8               -> pb.Restore
//	'd' sequence:8             -> pb.EffectKept that no step has met
//	'z' generation:8 step_id   -> storedv1.Step that is set aside
//	'y' text(step_id) generation:8 attempt:8 -> pb.ExtraEffect that nobody has acknowledged
//	'u' call request_id        -> nothing, or the number:8 that it made or reserved; the request has been served
//
//	call = 'g' text(signal) | 'r' text(step_id) | 'w' | 's' | 'k' | 'a' | 'z' | 'u' | 'o'
//
// 'q' and 'h' hold the queues, which queue.go lists.
const (
	stepPrefix     = "s"
	openPrefix     = "o"
	approvalPrefix = "a"
	childPrefix    = "c"
	errandPrefix   = "e"

	checkpointPrefix = "k"
	namePrefix       = "n"
	loopPrefix       = "l"
	planKey          = "p"
	basesKey         = "b"
	restorePrefix    = "r"
	asidePrefix      = "z"
	keptPrefix       = "d"
	extraPrefix      = "y"
)

// The calls whose request IDs are kept for good, since a repeat, however late, would do harm.
const (
	signaling = "g"
	resolving = "r"
	resuming  = "w"
	spending  = "s"
	saving    = "k"
	auditing  = "a"
	rewinding = "z"
	undoing   = "u"
	opening   = "o"
)

// Load reads a workflow, which need not exist. It keeps the claims of an
// earlier State of the same execution, if it is given one.
func Load(id string, source txn.Source, earlier *State) (*State, error) {
	s := &State{ID: id}
	b, err := source.Entry(txn.RecordKey)
	if err != nil || b == nil {
		return s, err
	}
	s.record = &storedv1.Workflow{}
	if err := proto.Unmarshal(b, s.record); err != nil || s.record.GetCreated() == nil {
		return nil, Kind.Subject(id).Damaged("its record")
	}
	if earlier != nil && s.Owned() && proto.Equal(earlier.opened(), s.opened()) {
		s.claims = earlier.claims
	}
	return s, nil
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
	var b []byte
	if id != tx.absent && !tx.known.rulesOut(id) {
		var err error
		b, err = tx.Source.Entry(stepPrefix + id)
		if b == nil && err == nil {
			tx.absent = id
		}
		tx.Fail(err)
	}
	if b != nil {
		entry.step = &storedv1.Step{}
		if proto.Unmarshal(b, entry.step) != nil || entry.step.GetClaim() == nil {
			tx.FailDamaged("the entry of step " + quote(id))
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

// changeStep is how apply changes a step, so that the counts and queues follow.
func (tx *Tx) changeStep(id string, change func(*storedv1.Step)) {
	entry := tx.entry(id)
	if entry.step == nil {
		entry.step = &storedv1.Step{Claim: &pb.Claim{}, FirstSequence: tx.record.GetSequence()}
		tx.record.Steps++
		tx.known.add(id)
		tx.absent = ""
	}
	if n := tx.counter(entry.step.GetState()); n != nil {
		*n--
	}
	state, cost := entry.step.GetState(), recordedCost(entry.step)
	timer, place := memberships(id, entry.step)
	change(entry.step)
	newTimer, newPlace := memberships(id, entry.step)
	tx.Move(timer, newTimer)
	tx.Move(place, newPlace)
	if now := recordedCost(entry.step); now != cost {
		tx.record.RecordedCost = addCost(addCost(tx.record.GetRecordedCost(), cost, -1), now, +1)
	}
	tx.record.Woken = tx.record.GetWoken() || entry.step.GetState() != state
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
	case waiting:
		return &tx.record.WaitingSteps
	default:
		return nil
	}
}

// isOpen reports whether the end of an execution, its return or a rewind concerns a step.
func isOpen(step *storedv1.Step) bool {
	state := step.GetState()
	return state == running || state == uncertain || isWaiting(step) || step.GetLapsed() || step.GetHeld() || step.GetBlocked()
}

// openSteps returns the IDs of the open steps, in order.
func (tx *Tx) openSteps() []string {
	for _, id := range tx.StoredUnder(openPrefix) {
		tx.entry(id)
	}
	return tx.readSteps(func(_ string, step *storedv1.Step) bool { return isOpen(step) })
}

// stepsUnder returns the IDs of the steps that start with prefix, in order.
func (tx *Tx) stepsUnder(prefix string) []string {
	for _, rest := range tx.StoredUnder(stepPrefix + prefix) {
		tx.entry(prefix + rest)
	}
	return tx.readSteps(func(id string, _ *storedv1.Step) bool { return strings.HasPrefix(id, prefix) })
}

// readSteps returns those of the steps read so far that match, in order.
func (tx *Tx) readSteps(match func(string, *storedv1.Step) bool) []string {
	var ids []string
	for id, entry := range tx.steps {
		if entry.step != nil && match(id, entry.step) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Writes returns the changes to entries and to the index that go with the events.
func (tx *Tx) Writes() []txn.Write {
	writes := tx.indexWrites(make([]txn.Write, 0, 2+len(tx.steps)))
	if tx.record == nil {
		return writes
	}
	writes = append(writes, txn.Write{Key: txn.RecordKey, Value: txn.Marshal(tx.record)})
	for _, id := range slices.Sorted(maps.Keys(tx.steps)) {
		entry := tx.steps[id]
		if !entry.changed {
			continue
		}
		writes = append(writes, txn.Write{Key: stepPrefix + id, Value: txn.Marshal(entry.step), Delete: entry.step == nil})
		if open := isOpen(entry.step); open != entry.wasOpen {
			writes = append(writes, txn.Write{Key: openPrefix + id, Delete: !open})
		}
	}
	return tx.AppendEntryWrites(writes)
}
