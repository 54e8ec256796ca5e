package workflow

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// The keys of the shared index:
//
//	'w' list state:1 ^create_time:8 workflow_id     a workflow in one of its lists
//	'o' workflow_id                                 somebody holds its lease
//	't' time:8 workflow_id                          its earliest timer or errand
//	'n' time:8 workflow_id                          its earliest notification
//	'r' work last_chance:1 time:8 workflow_id       it has been ready for a worker since
//	'm' name                                        a namespace of memory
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
func Named(name string) List { return List("wn" + text(name)) }

// Labelled lists the workflows that have a label.
func Labelled(key, value string) List { return List("wl" + text(key) + text(value)) }

// Prefix is followed by the place of each workflow of the list in that state.
func (l List) Prefix(state pb.WorkflowState) string { return string(l) + string([]byte{byte(state)}) }

func text(s string) string { return string(binary.AppendUvarint(nil, uint64(len(s)))) + s }

// PlacedID returns the ID in a place, or "" if it is malformed.
func PlacedID(place string) string {
	_, id := split(place)
	return id
}

// An Agenda is a range of the index that orders workflows by a time.
type Agenda string

// The agendas of what the sidecar does by itself.
const (
	Timers Agenda = "t"
	Outbox Agenda = "n"
)

// From returns the first key of the agenda at a time.
func (a Agenda) From(t int64) string { return string(a) + number(t) }

// Parse returns the time and the workflow ID in one of the agenda's keys.
func (a Agenda) Parse(key string) (t int64, id string) {
	n, id := split(key[len(a):])
	return int64(n), id
}

// ReadyPrefix starts every agenda of workflows that are ready for a worker.
const ReadyPrefix = "r"

func readyAgenda(name, version string, pinned, lastChance bool) Agenda {
	key := ReadyPrefix + text(name) + "\x00"
	if pinned {
		key = ReadyPrefix + text(name) + "\x01" + text(version)
	}
	if lastChance {
		return Agenda(key + "\x01")
	}
	return Agenda(key + "\x00")
}

// ReadyFor returns the agendas of the workflows that a registration can take.
func ReadyFor(r *pb.Registration, lastChance bool) []Agenda {
	agendas := []Agenda{readyAgenda(r.GetName(), "", false, lastChance)}
	for _, version := range append([]string{r.GetVersion()}, r.GetUpgradeFrom()...) {
		if a := readyAgenda(r.GetName(), version, true, lastChance); !slices.Contains(agendas, a) {
			agendas = append(agendas, a)
		}
	}
	return agendas
}

// An Appointment is a workflow's time in an agenda. With a Time of 0 it has none.
type Appointment struct {
	Agenda Agenda
	Time   int64
}

// Appointments returns where the workflow is in the agendas.
func (s *State) Appointments() [3]Appointment {
	a := [3]Appointment{{Timers, s.record.GetNextTimer()}, {Outbox, s.record.GetNextNotification()}}
	if t := s.record.GetReadyTime(); t != 0 {
		a[2] = Appointment{readyAgenda(s.record.GetCreated().GetName(), s.Version(), s.pinned(), s.lastChance()), t}
	}
	return a
}

// updateSchedule brings the appointments up to date after an event.
func (tx *Tx) updateSchedule(now time.Time) {
	r := tx.record
	if tx.queues[timers] != nil || tx.queues[errands] != nil {
		timer, errand := tx.firstTime(timers), tx.firstTime(errands)
		r.NextTimer = min(cmp.Or(timer, errand), cmp.Or(errand, timer))
	}
	if tx.queues[notifications] != nil {
		r.NextNotification = tx.firstTime(notifications)
	}
	if !tx.isReady() {
		r.ReadyTime = 0
	} else if r.GetReadyTime() == 0 {
		r.ReadyTime = now.UnixNano()
	}
}

// ApprovalKey is the key whose value is the ID of an approval's workflow.
func ApprovalKey(approvalID string) string { return "a" + approvalID }

// Pending orders the pending approvals. It has their IDs where other agendas
// have a workflow's, which is the value.
const Pending Agenda = "p"

func pendingKey(a *storedv1.Approval) string {
	return Pending.From(nanos(a.GetSummary().GetCreateTime())) + a.GetSummary().GetApprovalId()
}

// index is how apply sets a key that has a value or, with nil, deletes it.
func (tx *Tx) index(key string, value []byte) {
	if tx.indexChanges == nil {
		tx.indexChanges = map[string][]byte{}
	}
	tx.indexChanges[key] = value
}

// indexing is all that decides a workflow's other keys.
type indexing struct {
	created      *pb.WorkflowCreated
	createTime   int64
	state        pb.WorkflowState
	owned        bool
	extraEffects bool
	appointments [3]Appointment
}

func (s *State) indexing() indexing {
	return indexing{s.record.GetCreated(), s.record.GetCreateTime(), s.Status(), s.Owned(), s.record.GetExtraEffects() > 0, s.Appointments()}
}

func (x indexing) keys(id string) []string {
	if x.created == nil {
		return nil
	}
	place := number(^x.createTime) + id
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
	for _, a := range x.appointments {
		if a.Time != 0 {
			keys = append(keys, a.Agenda.From(a.Time)+id)
		}
	}
	return keys
}

func (tx *Tx) indexWrites(writes []Write) []Write {
	if tx.indexChanges != nil {
		for _, key := range slices.Sorted(maps.Keys(tx.indexChanges)) {
			writes = append(writes, Write{Index: true, Key: key, Value: tx.indexChanges[key], Delete: tx.indexChanges[key] == nil})
		}
	}
	now := tx.indexing()
	if now == tx.indexed {
		return writes
	}
	before, after := tx.indexed.keys(tx.ID), now.keys(tx.ID)
	for _, key := range before {
		if !slices.Contains(after, key) {
			writes = append(writes, Write{Index: true, Key: key, Delete: true})
		}
	}
	for _, key := range after {
		if !slices.Contains(before, key) {
			writes = append(writes, Write{Index: true, Key: key})
		}
	}
	return writes
}
