package workflow

import (
	"encoding/binary"
	"maps"
	"slices"
)

// A queue is an ordered set among a workflow's entries:
//
//	'q' queue item -> nothing
//	'h' queue      -> the first item, while there is one
//
// With the first item at hand no scan starts among deleted keys, of which a
// queue that is long in use has many.
type queue string

// The queues, and what their items are.
const (
	timers        queue = "t" // time:8 step_id, or the time alone for the start
	errands       queue = "x" // time:8 sequence:8
	notifications queue = "n" // time:8 sequence:8
)

// signals holds the sequence:8 of each event whose signal no step has taken.
func signals(name string) queue { return queue("g" + text(name)) }

// keptQueue has the queues 'f', 'i' and 'j'.

// receivers and childWaiters hold sequence:8 step_id for each waiting step.
func receivers(signal string) queue   { return queue("r" + text(signal)) }
func childWaiters(child string) queue { return queue("k" + text(child)) }

func (q queue) prefix() string  { return "q" + string(q) }
func (q queue) headKey() string { return "h" + string(q) }

const numberSize = 8

// number encodes a time or a sequence number so that it sorts.
func number[N int64 | uint64](n N) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(n)))
}

// split takes a number off the front of an item, or of a key after its prefix.
// An empty item gives 0.
func split(item string) (n uint64, rest string) {
	if len(item) < numberSize {
		return 0, ""
	}
	return binary.BigEndian.Uint64([]byte(item[:numberSize])), item[numberSize:]
}

// queueChanges are what a Tx has done to a queue.
type queueChanges struct {
	added   []string // sorted
	removed map[string]bool
}

func (tx *Tx) changes(q queue) *queueChanges {
	if tx.queues == nil {
		tx.queues = map[queue]*queueChanges{}
	}
	if tx.queues[q] == nil {
		tx.queues[q] = &queueChanges{removed: map[string]bool{}}
	}
	return tx.queues[q]
}

// first returns the first item, or "" if there is none.
func (tx *Tx) first(q queue) string { return string(tx.get(q.headKey())) }

// firstTime returns the time of the first item, or 0 if there is none.
func (tx *Tx) firstTime(q queue) int64 {
	t, _ := split(tx.first(q))
	return int64(t)
}

// push adds an item that the queue does not have.
func (tx *Tx) push(q queue, item string) {
	c := tx.changes(q)
	if c.removed[item] {
		delete(c.removed, item)
	} else {
		i, _ := slices.BinarySearch(c.added, item)
		c.added = slices.Insert(c.added, i, item)
	}
	if first := tx.first(q); first == "" || item < first {
		tx.put(q.headKey(), []byte(item))
	}
}

// remove takes out an item that the queue has.
func (tx *Tx) remove(q queue, item string) {
	c := tx.changes(q)
	if i, ok := slices.BinarySearch(c.added, item); ok {
		c.added = slices.Delete(c.added, i, i+1)
	} else {
		c.removed[item] = true
	}
	if tx.first(q) != item {
		return
	}
	var next []byte
	for key, err := range tx.source.Keys(q.prefix(), q.prefix()+item) {
		tx.spoil(err)
		if err == nil && !c.removed[key[len(q.prefix()):]] {
			next = []byte(key[len(q.prefix()):])
			break
		}
	}
	if len(c.added) > 0 && (next == nil || c.added[0] < string(next)) {
		next = []byte(c.added[0])
	}
	tx.put(q.headKey(), next)
}

// A membership is an item of a queue. The zero membership is none.
type membership struct {
	queue queue
	item  string
}

func (tx *Tx) move(from, to membership) {
	if from == to {
		return
	}
	if from != (membership{}) {
		tx.remove(from.queue, from.item)
	}
	if to != (membership{}) {
		tx.push(to.queue, to.item)
	}
}

func (tx *Tx) queueWrites(writes []Write) []Write {
	for _, q := range slices.Sorted(maps.Keys(tx.queues)) {
		for _, item := range tx.queues[q].added {
			writes = append(writes, Write{Key: q.prefix() + item})
		}
		for _, item := range slices.Sorted(maps.Keys(tx.queues[q].removed)) {
			writes = append(writes, Write{Key: q.prefix() + item, Delete: true})
		}
	}
	return writes
}
