package client

import (
	"context"
	"hash/crc32"
	"io"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A replay has strayed if it would have a new effect, or complete, without having reached an
// effect that is on record. The sidecar parks such a replay. This file gives the sidecar its evidence:
// which recorded effects the code has not reached, and where each effect is called.

// Renamed declares that the steps recorded under the name from are called to in this code. Open
// workflows then replay those steps, and do not park. Keep the option until those workflows have
// ended.
//
// A name is a step's ID as "stepkeep steps" shows it, without any number: "charge", or
// "billing/charge". It may also be the name of a scope. A * stands for any text, as in
// Renamed("charge-*", "pay-*").
func Renamed(from, to string) WorkflowOption {
	return func(s *workflowSettings) { s.renamed = append(s.renamed, &pb.Rename{From: from, To: to}) }
}

// Removed declares that this code no longer runs some guarded steps, children or writes to memory.
// Open workflows that have those steps on record then do not park. The names are as for [Renamed].
func Removed(names ...string) WorkflowOption {
	return func(s *workflowSettings) { s.removed = append(s.removed, names...) }
}

func (s *workflowSettings) changes() *pb.CodeChanges {
	if len(s.renamed)+len(s.removed) == 0 {
		return nil
	}
	return &pb.CodeChanges{Renamed: s.renamed, Removed: s.removed}
}

func (s *step) mayHaveEffect() bool {
	kind := s.kind()
	return kind == pb.StepKind_STEP_KIND_GUARDED || kind == pb.StepKind_STEP_KIND_START_CHILD || kind == pb.StepKind_STEP_KIND_WRITE_MEMORY
}

// unreachedEffects returns the recorded effects that the code has yet to reach. If the replay table
// could not be read, nothing shows that this step's effect is new. That is an error, unless the
// step is itself on record.
func (s *step) unreachedEffects(ctx context.Context) ([]string, error) {
	if s.x.script != nil {
		return s.x.script.Unreached, nil
	}
	err := s.x.replay.awaitAll(ctx)
	if err != nil && s.entry == nil {
		return nil, err
	}
	return s.x.replay.unreachedEffects(), nil
}

// awaitEffects lets goroutines reach the recorded effects, before the workflow completes.
func (x *execution) awaitEffects() {
	if err := x.replay.awaitAll(x.ctx); err != nil {
		x.abort(err)
		return
	}
	x.addActive(+1)
	defer x.addActive(-1)
	x.catchUp(x.ctx, []*frame{x.root}, x.replay.hasReachedEffects)
}

const (
	// catchUpGrace is how long a goroutine may take between two steps of a replay.
	catchUpGrace = time.Second
	// catchUpLimit ends the wait for a running body, which may itself be waiting for the caller.
	catchUpLimit = time.Minute
	catchUpPoll  = 5 * time.Millisecond
)

// A workload tells whether any step of an execution is still making progress.
type workload struct {
	// active counts the steps that are under way and not blocked in a wait.
	active atomic.Int64
	// changes counts the changes of active.
	changes atomic.Uint64

	mu sync.Mutex
	// stalled has a frame for each call that is catching up, and for each body around such a call.
	// Those steps count as active, but make no progress. The value is a reference count.
	stalled map[*frame]int
}

func (w *workload) stall(frames []*frame, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stalled == nil {
		w.stalled = map[*frame]int{}
	}
	for _, f := range frames {
		w.stalled[f] += change
		if w.stalled[f] == 0 {
			delete(w.stalled, f)
		}
	}
}

func (w *workload) isStalled() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.active.Load() <= int64(len(w.stalled))
}

// catchUp gives the other goroutines time to reach their recorded steps.
func (s *step) catchUp(ctx context.Context, done func() bool) {
	stalled := []*frame{{}} // The empty frame stands for the call itself.
	for body := s.frame.body; body != nil; body = body.caller.body {
		stalled = append(stalled, body)
	}
	s.x.catchUp(ctx, stalled, done)
}

// catchUp waits until done reports true, or until the rest of the execution has stopped making
// progress.
func (x *execution) catchUp(ctx context.Context, stalled []*frame, done func() bool) {
	if done() {
		return
	}
	x.workload.stall(stalled, +1)
	defer x.workload.stall(stalled, -1)
	// Polls are counted instead of timed, since the whole process may be frozen for a while.
	changes := x.workload.changes.Load()
	quiet := time.Duration(0)
	for waited := time.Duration(0); waited < catchUpLimit && quiet < catchUpGrace; waited += catchUpPoll {
		if sleep(ctx, catchUpPoll) != nil || x.halted() != nil || done() {
			return
		}
		quiet += catchUpPoll
		now := x.workload.changes.Load()
		if now != changes || !x.workload.isStalled() {
			changes = now
			quiet = 0
		}
	}
}

// sdkPrefix starts the name of each function of this package.
var sdkPrefix = reflect.TypeFor[Client]().PkgPath() + "."

// callSite describes the user's part of the call stack. That part begins with the caller of this
// package, and ends with the workflow function or body that this package called.
func callSite() *pb.CallSite {
	var stack [32]uintptr
	depth := runtime.Callers(1, stack[:])
	frames := runtime.CallersFrames(stack[:depth])
	site := &pb.CallSite{Code: executableChecksum()}
	for more := true; more && len(site.GetFrames()) < limit.CallFrames; {
		var caller runtime.Frame
		caller, more = frames.Next()
		if !strings.HasPrefix(caller.Function, sdkPrefix) {
			function := crc32.ChecksumIEEE([]byte(caller.Function))
			site.Frames = append(site.Frames, &pb.CallFrame{Function: function, Line: uint32(caller.Line)})
		} else if len(site.GetFrames()) > 0 {
			break
		}
	}
	return site
}

// executableChecksum identifies the version of the running code. It is 0 if the program cannot read
// its own file, and the sidecar then does without it.
var executableChecksum = sync.OnceValue(func() uint32 {
	path, err := os.Executable()
	if err != nil {
		return 0
	}
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, file); err != nil {
		return 0
	}
	return sum.Sum32()
})
