package workdir

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A sinceCheckpoint is what has happened to one directory since a checkpoint saved it. It is a fold of the events from there on.
type sinceCheckpoint struct {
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
func (w Workflow) readSince(ctx context.Context, checkpoint *pb.Checkpoint, environment string) (s *sinceCheckpoint, err error) {
	err = w.Blobs.Transfer(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		s = &sinceCheckpoint{checkpoint: checkpoint, environment: environment}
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

func (s *sinceCheckpoint) apply(change *pb.Change) {
	number := s.checkpoint.GetNumber()
	audit := s.checkpoint.GetStepId() + "/#audit"
	switch kind := change.GetKind().(type) {
	case *pb.Change_CheckpointSaved:
		if kind.CheckpointSaved.GetCheckpoint() == number {
			s.auditDue = kind.CheckpointSaved.GetAudited()
		}
	case *pb.Change_StepBegan:
		claim := kind.StepBegan.GetClaim()
		s.noteStep(claim)
		if claim.GetKind() == pb.StepKind_STEP_KIND_GUARDED {
			s.explained = true
		}
		if claim.GetStepId() == audit {
			s.auditBegan = true
		}
	case *pb.Change_StepWaiting:
		s.noteStep(kind.StepWaiting.GetClaim())
	case *pb.Change_StepFinished:
		finished := kind.StepFinished
		claim := finished.GetClaim()
		enclosesCheckpoint := strings.HasPrefix(s.checkpoint.GetStepId(), claim.GetStepId()+"/")
		if enclosesCheckpoint && (finished.GetRace() || claim.GetBuiltin()) {
			s.branchEnded = true
		}
		if !finished.GetRace() {
			s.noteStep(claim)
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
			s.auditDue = true
			s.auditBegan = false
		}
	case *pb.Change_RestoreOpened:
		// An undo, or a restore that is given up, is an operator's choice of other files.
		s.restore = kind.RestoreOpened.GetRestore()
		s.explained = true
	case *pb.Change_EnvironmentRestored:
		if kind.EnvironmentRestored.GetEnvironment() == s.environment && s.restore.GetCheckpoint() == number {
			s.explained = false
			s.branchEnded = false
		}
	}
}

// noteStep sets explained if a step has run the user's code, here or in a child, since that may have
// changed any file. A step at a gate has had no attempt, and a guarded body has its own StepBegan.
func (s *sinceCheckpoint) noteStep(claim *pb.Claim) {
	switch claim.GetKind() {
	case pb.StepKind_STEP_KIND_PLAIN:
		if claim.GetAttempt() > 0 && !claim.GetBuiltin() {
			s.explained = true
		}
	case pb.StepKind_STEP_KIND_START_CHILD, pb.StepKind_STEP_KIND_AWAIT_CHILD:
		s.explained = true
	default:
	}
}
