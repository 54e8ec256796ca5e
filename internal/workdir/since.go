package workdir

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A since is what has happened to one directory after a checkpoint saved it.
type since struct {
	checkpoint  *pb.Checkpoint
	environment string

	// explained says that the files may differ from the checkpoint's for a reason that is on record.
	explained bool
	// auditDue says that the workflow has yet to audit the checkpoint.
	auditDue   bool
	auditBegan bool
	// branchEnded says that the race or map around the checkpoint has its outcome. Its code may
	// have removed a directory that was only for that branch.
	branchEnded bool
	// restore is the newest restore.
	restore *pb.Restore
}

// readSince goes through the events from the checkpoint's own to the newest.
func (w Workflow) readSince(ctx context.Context, checkpoint *pb.Checkpoint, environment string) (s *since, err error) {
	err = w.Blobs.Transfer(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		s = &since{checkpoint: checkpoint, environment: environment}
		request := &pb.WatchWorkflowRequest{WorkflowId: w.Blobs.WorkflowID, FromSequence: checkpoint.GetSequence()}
		stream, err := w.Operator.WatchWorkflow(ctx, request, grpc.WaitForReady(true))
		if err != nil {
			return err
		}
		var last, newest uint64
		for newest == 0 || last < newest {
			news, err := stream.Recv()
			if err != nil {
				return err
			}
			newest = cmp.Or(newest, news.GetWorkflow().GetSequence())
			for _, event := range news.GetEvents() {
				s.apply(event.GetChange())
				last = event.GetSequence()
			}
		}
		return nil
	})
	return s, err
}

func (s *since) apply(change *pb.Change) {
	number := s.checkpoint.GetNumber()
	audit := s.checkpoint.GetStepId() + "/#audit"
	switch kind := change.GetKind().(type) {
	case *pb.Change_CheckpointSaved:
		if kind.CheckpointSaved.GetCheckpoint() == number {
			s.auditDue = kind.CheckpointSaved.GetAudited()
		}
	case *pb.Change_StepBegan:
		s.note(kind.StepBegan.GetClaim())
		s.explained = s.explained || kind.StepBegan.GetClaim().GetKind() == pb.StepKind_STEP_KIND_GUARDED
		s.auditBegan = s.auditBegan || kind.StepBegan.GetClaim().GetStepId() == audit
	case *pb.Change_StepWaiting:
		s.note(kind.StepWaiting.GetClaim())
	case *pb.Change_StepFinished:
		finished := kind.StepFinished
		claim := finished.GetClaim()
		if (finished.GetRace() || claim.GetBuiltin()) && strings.HasPrefix(s.checkpoint.GetStepId(), claim.GetStepId()+"/") {
			s.branchEnded = true
		}
		if !finished.GetRace() {
			s.note(claim)
		}
		if claim.GetStepId() == audit {
			s.auditBegan = true
			s.auditDue = finished.GetRetryTime() != nil
		}
	case *pb.Change_StepResolved:
		if kind.StepResolved.GetStepId() == audit {
			s.auditDue = kind.StepResolved.GetResolution() == pb.Resolution_RESOLUTION_RETRY
		}
	case *pb.Change_StepsSetAside:
		if slices.Contains(kind.StepsSetAside.GetStepIds(), audit) {
			s.auditDue, s.auditBegan = true, false
		}
	case *pb.Change_RestoreOpened:
		// An undo, or a restore that is given up, is an operator's choice of other files.
		s.restore, s.explained = kind.RestoreOpened.GetRestore(), true
	case *pb.Change_EnvironmentRestored:
		if kind.EnvironmentRestored.GetEnvironment() == s.environment && s.restore.GetCheckpoint() == number {
			s.explained, s.branchEnded = false, false
		}
	}
}

// note takes in a step. One that has run the user's code, here or in a child, may have changed
// any file. A step at a gate has had no attempt, and a guarded body has its own StepBegan.
func (s *since) note(claim *pb.Claim) {
	switch claim.GetKind() {
	case pb.StepKind_STEP_KIND_PLAIN:
		s.explained = s.explained || claim.GetAttempt() > 0 && !claim.GetBuiltin()
	case pb.StepKind_STEP_KIND_START_CHILD, pb.StepKind_STEP_KIND_AWAIT_CHILD:
		s.explained = true
	default:
	}
}
