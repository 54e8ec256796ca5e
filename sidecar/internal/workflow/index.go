package workflow

import (
	"encoding/binary"
	"maps"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// The keys of the shared index, none of which has a value:
//
//	'w' list state:1 ^create_time:8 workflow_id     a workflow in one of its lists
//	'o' workflow_id                                 somebody holds its lease
//
//	list = 'a' | 'n' text(name) | 'l' text(key) text(value)
//	text = uvarint(length) bytes
//
// What follows the state is a workflow's place: it sorts newest first, and is
// the same in every list.

// OwnedPrefix is followed by the ID of each workflow whose lease is held.
const OwnedPrefix = "o"

// A List is the workflows with one name, those with one label, or all of them.
type List string

// All lists every workflow.
const All List = "wa"

// Named lists the workflows of one name.
func Named(name string) List { return List("wn" + text(name)) }

// Labelled lists the workflows that have a label.
func Labelled(key, value string) List { return List("wl" + text(key) + text(value)) }

// Prefix is followed by the place of each workflow of the list in that state.
func (l List) Prefix(state pb.WorkflowState) string { return string(l) + string([]byte{byte(state)}) }

func text(s string) string { return string(binary.AppendUvarint(nil, uint64(len(s)))) + s }

const timeSize = 8

// PlacedID returns the ID in a place, or "" if it is malformed.
func PlacedID(place string) string { return place[min(timeSize, len(place)):] }

// indexing is all that decides a workflow's index keys.
type indexing struct {
	created    *pb.WorkflowCreated
	createTime int64
	state      pb.WorkflowState
	owned      bool
}

func (s *State) indexing() indexing {
	return indexing{s.record.GetCreated(), s.record.GetCreateTime(), s.Status(), s.Owned()}
}

func (x indexing) keys(id string) []string {
	if x.created == nil {
		return nil
	}
	place := string(binary.BigEndian.AppendUint64(nil, ^uint64(x.createTime))) + id
	keys := []string{All.Prefix(x.state) + place}
	if name := x.created.GetName(); name != "" {
		keys = append(keys, Named(name).Prefix(x.state)+place)
	}
	labels := x.created.GetLabels()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		keys = append(keys, Labelled(key, labels[key]).Prefix(x.state)+place)
	}
	if x.owned {
		keys = append(keys, OwnedPrefix+id)
	}
	return keys
}

func (tx *Tx) indexWrites(writes []Write) []Write {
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
