package client

import (
	"context"
	"slices"
	"sync/atomic"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A recheck gives an execution that stays running through a wait the check of its
// directories that a resume would make. The check comes before the next call that could
// begin a step or save a snapshot. Waits that end together share one.
type recheck struct {
	// against is nil once a step has run that would explain any loss.
	against atomic.Pointer[savedDirectories]
	// waits counts those that have ended, and checked those that a check has followed.
	waits, checked atomic.Uint64
	// lock is held during a check.
	lock chan struct{}
}

// savedDirectories are a checkpoint's snapshots, each with the path that its directory has now.
type savedDirectories struct {
	checkpoint uint32
	snapshots  []*pb.Snapshot
}

// open makes a check due for a checkpoint that the replay will not pass.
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
	return &savedDirectories{checkpoint, slices.DeleteFunc(snapshots, isCustom)}
}

// noteVerdict spares the execution its checks once the step may change files.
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
