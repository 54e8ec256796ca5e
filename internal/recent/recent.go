// Package recent keeps the newest large values of each workflow, in bounded memory, as bases for
// deltas. The Go SDK and the sidecar both use it.
package recent

import (
	"slices"
	"sync"

	"github.com/stepkeep/stepkeep/internal/limit"
)

const (
	maxBytes  = limit.DeltaValue
	maxValues = 1024
	// maxEach leaves room for a few series of values that alternate in one workflow.
	maxEach = 4
)

// Values holds values of type V, and drops the oldest when it is full. It is safe for concurrent
// use, and its zero value is ready.
type Values[V any] struct {
	mu sync.Mutex
	// entries are in order of age, with the oldest first.
	entries []entry[V]
	bytes   int
}

type entry[V any] struct {
	workflowID string
	value      V
	size       int
}

// Add keeps a value that takes size bytes.
func (r *Values[V]) Add(workflowID string, value V, size int) {
	if size > maxBytes {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepNewest(workflowID, maxEach-1)
	r.entries = append(r.entries, entry[V]{workflowID, value, size})
	r.bytes += size
	for r.bytes > maxBytes || len(r.entries) > maxValues {
		r.drop(0)
	}
}

// Of returns a workflow's values, with the newest first.
func (r *Values[V]) Of(workflowID string) []V {
	r.mu.Lock()
	defer r.mu.Unlock()
	var values []V
	for _, e := range slices.Backward(r.entries) {
		if e.workflowID == workflowID {
			values = append(values, e.value)
		}
	}
	return values
}

// Forget drops a workflow's values.
func (r *Values[V]) Forget(workflowID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepNewest(workflowID, 0)
}

// keepNewest drops all but n of a workflow's values.
func (r *Values[V]) keepNewest(workflowID string, n int) {
	seen := 0
	for i := len(r.entries) - 1; i >= 0; i-- {
		if r.entries[i].workflowID != workflowID {
			continue
		}
		seen++
		if seen > n {
			r.drop(i)
		}
	}
}

func (r *Values[V]) drop(i int) {
	r.bytes -= r.entries[i].size
	r.entries = slices.Delete(r.entries, i, i+1)
}
