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

// The sidecar parks a replay that would have a new effect, or complete, without having
// reached an effect that is on record. This side gives it the evidence: what the code has
// not reached, and where each effect is called.

// Renamed declares that the steps which were recorded under one name have another in
// this code, so that open workflows replay them and do not park.
//
// A name is a step's ID as "stepkeep steps" shows it, without any number: "charge", or
// "billing/charge". It may also be that of a scope. A * stands for any text, as in
// Renamed("charge-*", "pay-*"). Keep the option until those workflows have ended.
func Renamed(from, to string) WorkflowOption {
	return func(s *workflowSettings) { s.renamed = append(s.renamed, &pb.Rename{From: from, To: to}) }
}

// Removed declares that this code no longer runs some guarded steps, children or writes to
// memory, so that open workflows which have them on record do not park. The names are as
// for [Renamed].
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

// unreachedEffects returns what the code has yet to reach. If the record cannot be read,
// nothing shows that an effect is new, so that is an error unless the step is on record.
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

// A workload tells whether an execution is still getting anywhere.
type workload struct {
	// active counts the steps that are under way and not blocked in a wait.
	active atomic.Int64
	// changes counts the times at which that has changed.
	changes atomic.Uint64

	mu sync.Mutex
	// stalled counts, for each call that is catching up and each body around one, how many there are.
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

// catchUp waits until done reports true, or until the rest of the execution has come to a stop.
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
		if now := x.workload.changes.Load(); now != changes || !x.workload.isStalled() {
			changes = now
			quiet = 0
		}
	}
}

// sdkPrefix starts the name of each function of this package.
var sdkPrefix = reflect.TypeFor[Client]().PkgPath() + "."

// callSite describes the calls that led into this package, as far back as the function
// that this package called.
func callSite() *pb.CallSite {
	var stack [32]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(1, stack[:])])
	site := &pb.CallSite{Code: executableChecksum()}
	for more := true; more && len(site.GetFrames()) < limit.CallFrames; {
		var caller runtime.Frame
		caller, more = frames.Next()
		if !strings.HasPrefix(caller.Function, sdkPrefix) {
			site.Frames = append(site.Frames, &pb.CallFrame{
				Function: crc32.ChecksumIEEE([]byte(caller.Function)),
				Line:     uint32(caller.Line),
			})
		} else if len(site.GetFrames()) > 0 {
			break
		}
	}
	return site
}

// executableChecksum is 0 if the program cannot read itself. The sidecar then does without.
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
