package workdir

import (
	"cmp"
	"context"
	"slices"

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
		s.began(kind.StepBegan.GetClaim())
		s.auditBegan = s.auditBegan || kind.StepBegan.GetClaim().GetStepId() == audit
	case *pb.Change_StepWaiting:
		s.began(kind.StepWaiting.GetClaim())
	case *pb.Change_StepFinished:
		finished := kind.StepFinished
		if !finished.GetRace() {
			s.began(finished.GetClaim())
		}
		if finished.GetClaim().GetStepId() == audit {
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
			s.explained = false
		}
	}
}

// began notes a step. One that runs code, here or in a child, may have changed any file.
func (s *since) began(claim *pb.Claim) {
	switch claim.GetKind() {
	case pb.StepKind_STEP_KIND_PLAIN, pb.StepKind_STEP_KIND_GUARDED, pb.StepKind_STEP_KIND_START_CHILD, pb.StepKind_STEP_KIND_AWAIT_CHILD:
		s.explained = true
	default:
	}
}
