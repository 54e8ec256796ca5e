package txn

import (
	"iter"
	"maps"
	"slices"
)

// A Queue is an ordered set of items among a log's entries:
//
//	'q' queue item -> nothing
//	'h' queue      -> the first item, while there is one
//
// A queue that has long been in use has many deleted keys. The first item has an entry of
// its own so that no scan has to start among them.
type Queue string

func (q Queue) prefix() string  { return "q" + string(q) }
func (q Queue) headKey() string { return "h" + string(q) }

// A Membership is an item of a queue. The zero Membership stands for none.
type Membership struct {
	Queue Queue
	Item  string
}

// queueChanges are what a transaction has done to a queue.
type queueChanges struct {
	// added is sorted.
	added   []string
	removed map[string]bool
}

func (o *Overlay) changesTo(q Queue) *queueChanges {
	if o.queues == nil {
		o.queues = map[Queue]*queueChanges{}
	}
	if o.queues[q] == nil {
		o.queues[q] = &queueChanges{removed: map[string]bool{}}
	}
	return o.queues[q]
}

// QueueChanged reports whether the transaction has changed a queue.
func (o *Overlay) QueueChanged(q Queue) bool { return o.queues[q] != nil }

// First returns the first item of a queue, or "" if it is empty.
func (o *Overlay) First(q Queue) string { return string(o.Get(q.headKey())) }

// FirstTime returns the time with which the first item begins, or 0 if the queue is empty.
func (o *Overlay) FirstTime(q Queue) int64 {
	t, _ := SplitNumber(o.First(q))
	return int64(t)
}

// Push adds an item that the queue does not have.
func (o *Overlay) Push(q Queue, item string) {
	changes := o.changesTo(q)
	if changes.removed[item] {
		delete(changes.removed, item)
	} else {
		i, _ := slices.BinarySearch(changes.added, item)
		changes.added = slices.Insert(changes.added, i, item)
	}
	if first := o.First(q); first == "" || item < first {
		o.Put(q.headKey(), []byte(item))
	}
}

// Remove takes out an item that the queue has.
func (o *Overlay) Remove(q Queue, item string) {
	changes := o.changesTo(q)
	if i, ok := slices.BinarySearch(changes.added, item); ok {
		changes.added = slices.Delete(changes.added, i, i+1)
	} else {
		changes.removed[item] = true
	}
	if o.First(q) != item {
		return
	}
	var next []byte
	for stored := range o.StoredAfter(q, item) {
		next = []byte(stored)
		break
	}
	if len(changes.added) > 0 && (next == nil || changes.added[0] < string(next)) {
		next = []byte(changes.added[0])
	}
	o.Put(q.headKey(), next)
}

// StoredAfter yields the stored items that follow a given one, except those that have been removed.
func (o *Overlay) StoredAfter(q Queue, after string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for key, err := range o.Source.Keys(q.prefix(), q.prefix()+after) {
			if err != nil {
				o.Fail(err)
				return
			}
			item := key[len(q.prefix()):]
			isRemoved := o.QueueChanged(q) && o.queues[q].removed[item]
			if item != after && !isRemoved && !yield(item) {
				return
			}
		}
	}
}

// Move replaces one membership with another. Either may be none.
func (o *Overlay) Move(from, to Membership) {
	if from == to {
		return
	}
	if from != (Membership{}) {
		o.Remove(from.Queue, from.Item)
	}
	if to != (Membership{}) {
		o.Push(to.Queue, to.Item)
	}
}

func (o *Overlay) appendQueueWrites(writes []Write) []Write {
	for _, q := range slices.Sorted(maps.Keys(o.queues)) {
		for _, item := range o.queues[q].added {
			writes = append(writes, Write{Key: q.prefix() + item})
		}
		for _, item := range slices.Sorted(maps.Keys(o.queues[q].removed)) {
			writes = append(writes, Write{Key: q.prefix() + item, Delete: true})
		}
	}
	return writes
}
