package transfer

import (
	"cmp"
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// ImportWorkflow takes in an export. Nothing of it shows until all of it has been verified.
func (s Service) ImportWorkflow(ctx context.Context, c engine.Caller, next Records) (*pb.ImportWorkflowResponse, error) {
	manifest, err := next.manifest()
	if err != nil {
		return nil, err
	}
	first, err := next.required()
	if err != nil {
		return nil, err
	}
	begin := first.GetBegin()
	id := begin.GetWorkflowId()
	if manifest.GetBackup() || manifest.GetLogs() != 1 || id == "" || begin.GetNamespace() != "" {
		return nil, badFile("it is not the export of one workflow; for a backup, use: stepkeep restore")
	}
	if err := c.MayUse(id); err != nil {
		return nil, err
	}

	store := s.Engine.Store()
	l := loader{
		store:  store,
		arrive: (*workflow.Tx).Imported,
		admit:  func() error { return cmp.Or(next.end(), checkRelatives(ctx, store, c, begin)) },
	}
	summary, err := s.Engine.Adopt(ctx, c, id, func() (*workflow.Tx, error) {
		tx, err := l.load(ctx, begin, next)
		imported, _ := tx.(*workflow.Tx)
		return imported, err
	})
	if err != nil {
		return nil, err
	}
	return &pb.ImportWorkflowResponse{Workflow: summary}, nil
}

// checkRelatives refuses a staged history that names a parent, a child or a namespace outside
// the caller's prefix. The sidecar would write to those on the workflow's behalf.
func checkRelatives(ctx context.Context, store journal.Store, c engine.Caller, begin *pb.LogBegin) error {
	if c.Prefix == "" {
		return nil
	}
	src := logs.NewSource(ctx, store, store, begin.GetWorkflowId())
	for event, err := range src.Changes(1, begin.GetSequence()) {
		if err != nil {
			return err
		}
		if relative := relativeIn(event.Change); relative != "" {
			if err := c.MayUse(relative); err != nil {
				return err
			}
		}
	}
	return nil
}

// relativeIn returns the other workflow or the namespace that a change names, if any.
func relativeIn(change *pb.Change) string {
	return cmp.Or(
		change.GetWorkflowCreated().GetParent().GetWorkflowId(),
		change.GetStepWaiting().GetStartChild().GetWorkflowId(),
		change.GetChildChanged().GetWorkflowId(),
		change.GetEffectKept().GetChildWorkflowId(),
		change.GetErrandQueued().GetCancelChild(),
		change.GetWriteStaged().GetNamespace(),
	)
}
