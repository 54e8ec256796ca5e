package client

import (
	"bytes"
	"runtime"
	"strconv"
	"sync"
)

// A goroutineLog notices when the steps of one function are called from goroutines that run
// concurrently. Finding out which goroutine is running takes microseconds, so the log does not ask
// until two steps have overlapped.
type goroutineLog struct {
	// owner is the goroutine that runs the function, or 0 if that is not known.
	owner uint64

	mu sync.Mutex
	// clock is a logical clock, which ticks when a call begins or ends.
	clock uint64
	open  int
	// overlapped is set once two calls have been open at the same time.
	overlapped bool
	// latest has the latest call of each goroutine.
	latest map[uint64]*callSpan
}

// A callSpan is the time that a goroutine spends in one step, by the log's clock.
type callSpan struct {
	log *goroutineLog
	// goroutine is 0 if no steps had overlapped yet.
	goroutine  uint64
	begin, end uint64
	// arrived is when the goroutine's first call began.
	arrived uint64
	// beforeBegin and beforeEnd are when the goroutine's previous call began and ended.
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

// attribute notes that a call belongs to the running goroutine.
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

// ranBeside reports whether two calls could have come in either order. That is so if the earlier
// call was another goroutine's, and this goroutine was in a step while that one was active.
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
