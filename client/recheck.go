package client

import (
	"context"
	"slices"
	"sync/atomic"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A workspace can lose its files while its workflow waits. A resume checks for that. A recheck
// makes the same check for an execution that stayed loaded through the wait.
//
// The check comes before the next call that could begin a step or save a snapshot. Waits that end
// together share one check.
type recheck struct {
	// against is what to compare the directories with. It is nil once a step has run that may have
	// changed files.
	against atomic.Pointer[savedDirectories]
	// waits counts the waits that have ended. checked counts those that a check has followed.
	waits, checked atomic.Uint64
	// lock is held during a check. It is a channel so that a caller can give up on it.
	lock chan struct{}
}

// savedDirectories are a checkpoint's snapshots, each with the path that its directory has now.
type savedDirectories struct {
	checkpoint uint32
	snapshots  []*pb.Snapshot
}

// open prepares r for a new execution. If the replay will not pass the newest checkpoint, a check
// is due at once.
func (r *recheck) open(opened *pb.OpenWorkflowResponse) {
	r.lock = make(chan struct{}, 1)
	if number := opened.GetEnclosedCheckpoint(); number != 0 {
		r.against.Store(recordedDirectories(number, opened.GetEnclosedSnapshots()))
		r.waits.Add(1)
	}
}

// recordedDirectories returns a checkpoint's directories, at the paths that they had.
func recordedDirectories(checkpoint uint32, snapshots []*pb.Snapshot) *savedDirectories {
	isCustom := func(s *pb.Snapshot) bool { return len(s.GetDirectory()) == 0 }
	return &savedDirectories{checkpoint: checkpoint, snapshots: slices.DeleteFunc(snapshots, isCustom)}
}

// noteVerdict turns the checks off if the step may change files, since that would explain any
// difference.
func (s *step) noteVerdict(verdict *pb.BeginStepResponse) {
	runsUserCode := verdict.GetExecute() != nil && !s.isBuiltin() && !s.inspect
	isChild := s.kind() == pb.StepKind_STEP_KIND_START_CHILD || s.kind() == pb.StepKind_STEP_KIND_AWAIT_CHILD
	if runsUserCode || isChild {
		s.x.recheck.against.Store(nil)
	}
}

// checkAfterWaits parks the workflow if a directory has lost its work during a wait.
func (x *execution) checkAfterWaits(ctx context.Context) error {
	r := &x.recheck
	due := r.waits.Load()
	if r.against.Load() == nil || r.checked.Load() >= due {
		return nil
	}
	select {
	case r.lock <- struct{}{}:
		defer func() { <-r.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	saved := r.against.Load()
	if saved == nil || r.checked.Load() >= due {
		return nil
	}
	ended := r.waits.Load()
	if err := x.checkDirectories(ctx, saved); err != nil {
		return err
	}
	r.checked.Store(ended)
	return nil
}
