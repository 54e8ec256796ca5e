package client

import (
	"bytes"
	"runtime"
	"strconv"
	"sync"
)

// A goroutineLog notices when the steps of one function are called from goroutines that run
// side by side. Asking which goroutine is running takes microseconds, so it does not ask
// until two steps have overlapped.
type goroutineLog struct {
	// owner is the goroutine that runs the function, or 0 if that is not known.
	owner uint64

	mu         sync.Mutex
	clock      uint64
	open       int
	overlapped bool
	latest     map[uint64]*callSpan
}

// A callSpan is the time that a goroutine spends in one step, by the log's clock.
type callSpan struct {
	log *goroutineLog
	// goroutine is 0 if no steps had overlapped yet.
	goroutine  uint64
	begin, end uint64
	// arrived is when the goroutine's first visit began.
	arrived uint64
	// beforeBegin and beforeEnd are the times of its visit before this one.
	beforeBegin, beforeEnd uint64
}

func (l *goroutineLog) begin() *callSpan {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock++
	l.open++
	l.overlapped = l.overlapped || l.open > 1
	v := &callSpan{log: l, begin: l.clock}
	l.attribute(v)
	return v
}

func (l *goroutineLog) end(v *callSpan) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock++
	l.open--
	v.end = l.clock
	l.attribute(v)
}

// attribute notes that a visit is the calling goroutine's.
func (l *goroutineLog) attribute(v *callSpan) {
	if !l.overlapped || v.goroutine != 0 {
		return
	}
	v.goroutine = goroutineID()
	v.arrived = v.begin
	if before := l.latest[v.goroutine]; before != nil {
		v.arrived = before.arrived
		v.beforeBegin = before.begin
		v.beforeEnd = before.end
	}
	if l.latest == nil {
		l.latest = map[uint64]*callSpan{}
	}
	l.latest[v.goroutine] = v
}

// ranBeside reports whether an earlier visit was another goroutine's, and this goroutine
// was in a step while that one was at work. The two could then have come in either order.
func (v *callSpan) ranBeside(earlier *callSpan) bool {
	if earlier == nil || earlier.log != v.log {
		return false
	}
	v.log.mu.Lock()
	defer v.log.mu.Unlock()
	another := earlier.goroutine != 0 && earlier.goroutine != v.goroutine
	return another && v.beforeBegin < earlier.end && v.beforeEnd > earlier.arrived
}

// isShared reports whether goroutines other than the caller may call steps of the function.
func (l *goroutineLog) isShared() bool {
	l.mu.Lock()
	overlapped := l.overlapped
	l.mu.Unlock()
	if l.owner == 0 {
		return overlapped
	}
	return l.owner != goroutineID()
}

// goroutineID reads the number in the first line of a stack trace, "goroutine 7 [running]:".
// The runtime has no other way to tell.
func goroutineID() uint64 {
	var buffer [40]byte
	line := buffer[:runtime.Stack(buffer[:], false)]
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(line, []byte("goroutine ")), []byte(" "))
	id, _ := strconv.ParseUint(string(digits), 10, 64)
	return id
}
