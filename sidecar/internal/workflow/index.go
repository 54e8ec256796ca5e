package workflow

import (
	"cmp"
	"maps"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A workflow's keys in the shared index follow. Package memory has 'm' too, logs 'u' and dispatch 'k'.
//
//	'w' list state:1 ^create_time:8 workflow_id     a workflow in one of its lists
//	'o' workflow_id                                 somebody holds its lease
//	't' time:8 workflow_id                          its earliest timer or errand
//	'n' time:8 workflow_id                          its earliest notification
//	'r' work last_chance:1 time:8 workflow_id       it has been ready for a worker since
//	'a' approval_id -> workflow_id                  an approval
//	'p' create_time:8 approval_id -> workflow_id    a pending approval
//
//	work = text(name) (0x00 | 0x01 text(version))
//	list = 'a' | 'n' text(name) | 'l' text(key) text(value) | 'x'
//	text = uvarint(length) bytes
//
// What follows the state is a workflow's place: it sorts newest first, and is
// the same in every list.

// OwnedPrefix is followed by the ID of each workflow whose lease is held.
const OwnedPrefix = "o"

// A List is the workflows with one name, those with one label, those with extra effects, or all of them.
type List string

// All lists every workflow.
const All List = "wa"

// WithExtraEffects lists the workflows that have an extra effect to acknowledge.
const WithExtraEffects List = "wx"

// Named lists the workflows of one name.
func Named(name string) List { return List("wn" + txn.Text(name)) }

// Labelled lists the workflows that have a label.
func Labelled(key, value string) List { return List("wl" + txn.Text(key) + txn.Text(value)) }

// Prefix is followed by the place of each workflow of the list in that state.
func (l List) Prefix(state pb.WorkflowState) string { return string(l) + string([]byte{byte(state)}) }

// PlacedID returns the ID in a place, or "" if it is malformed.
func PlacedID(place string) string {
	_, id := txn.SplitNumber(place)
	return id
}

// ReadyPrefix starts every time index of workflows that are ready for a worker.
const ReadyPrefix = "r"

func readyIndex(name, version string, pinned, lastChance bool) txn.TimeIndex {
	key := ReadyPrefix + txn.Text(name) + "\x00"
	if pinned {
		key = ReadyPrefix + txn.Text(name) + "\x01" + txn.Text(version)
	}
	if lastChance {
		return txn.TimeIndex(key + "\x01")
	}
	return txn.TimeIndex(key + "\x00")
}

// ReadyFor returns the time indexes of the workflows that a registration can take.
func ReadyFor(r *pb.Registration, lastChance bool) []txn.TimeIndex {
	indexes := []txn.TimeIndex{readyIndex(r.GetName(), "", false, lastChance)}
	for _, version := range append([]string{r.GetVersion()}, r.GetUpgradeFrom()...) {
		if a := readyIndex(r.GetName(), version, true, lastChance); !slices.Contains(indexes, a) {
			indexes = append(indexes, a)
		}
	}
	return indexes
}

// TimeEntries returns the workflow's places in the time indexes.
func (s *State) TimeEntries() []txn.TimeEntry {
	all := s.timeEntries()
	return slices.DeleteFunc(all[:], func(e txn.TimeEntry) bool { return e.Time == 0 })
}

func (s *State) timeEntries() [3]txn.TimeEntry {
	a := [3]txn.TimeEntry{
		{Index: txn.Timers, Time: s.record.GetNextTimer()},
		{Index: txn.Notifications, Time: s.record.GetNextNotification()},
	}
	if t := s.record.GetReadyTime(); t != 0 {
		a[2] = txn.TimeEntry{Index: readyIndex(s.record.GetCreated().GetName(), s.Version(), s.pinned(), s.lastChance()), Time: t}
	}
	return a
}

// updateSchedule brings the time entries up to date after an event.
func (tx *Tx) updateSchedule(now time.Time) {
	r := tx.record
	if tx.QueueChanged(timers) || tx.QueueChanged(errands) {
		timer, errand := tx.FirstTime(timers), tx.FirstTime(errands)
		r.NextTimer = min(cmp.Or(timer, errand), cmp.Or(errand, timer))
	}
	if tx.QueueChanged(notifications) {
		r.NextNotification = tx.FirstTime(notifications)
	}
	if !tx.isReady() {
		r.ReadyTime = 0
	} else if r.GetReadyTime() == 0 {
		r.ReadyTime = now.UnixNano()
	}
}

// ApprovalKey is the key whose value is the ID of an approval's workflow.
func ApprovalKey(approvalID string) string { return "a" + approvalID }

// Pending orders the pending approvals. It has their IDs where other time indexes
// have a workflow's, which is the value.
const Pending txn.TimeIndex = "p"

func pendingKey(a *storedv1.Approval) string {
	return Pending.From(nanos(a.GetSummary().GetCreateTime())) + a.GetSummary().GetApprovalId()
}

// indexing is all that decides a workflow's other keys.
type indexing struct {
	created      *pb.WorkflowCreated
	createTime   int64
	state        pb.WorkflowState
	owned        bool
	extraEffects bool
	timeEntries  [3]txn.TimeEntry
}

func (s *State) indexing() indexing {
	return indexing{s.record.GetCreated(), s.record.GetCreateTime(), s.Status(), s.Owned(), s.record.GetExtraEffects() > 0, s.timeEntries()}
}

func (x indexing) keys(id string) []string {
	if x.created == nil {
		return nil
	}
	place := txn.Number(^x.createTime) + id
	keys := []string{All.Prefix(x.state) + place}
	if name := x.created.GetName(); name != "" {
		keys = append(keys, Named(name).Prefix(x.state)+place)
	}
	labels := x.created.GetLabels()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		keys = append(keys, Labelled(key, labels[key]).Prefix(x.state)+place)
	}
	if x.extraEffects {
		keys = append(keys, WithExtraEffects.Prefix(x.state)+place)
	}
	if x.owned {
		keys = append(keys, OwnedPrefix+id)
	}
	for _, a := range x.timeEntries {
		if a.Time != 0 {
			keys = append(keys, a.Index.From(a.Time)+id)
		}
	}
	return keys
}

func (tx *Tx) indexWrites(writes []txn.Write) []txn.Write {
	writes = tx.AppendIndexWrites(writes)
	now := tx.indexing()
	if now == tx.indexed {
		return writes
	}
	before, after := tx.indexed.keys(tx.ID), now.keys(tx.ID)
	for _, key := range before {
		if !slices.Contains(after, key) {
			writes = append(writes, txn.Write{Index: true, Key: key, Delete: true})
		}
	}
	for _, key := range after {
		if !slices.Contains(before, key) {
			writes = append(writes, txn.Write{Index: true, Key: key})
		}
	}
	return writes
}
