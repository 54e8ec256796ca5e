package engine

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// Verify checks one workflow or every log, as of one moment, and sends a
// finding for each. Damage is a finding, not an error.
func (e *Engine) Verify(ctx context.Context, c Caller, req *pb.VerifyRequest, send func(*pb.VerifyResponse) error) error {
	id := req.GetWorkflowId()
	snapshot, release, err := e.LongSnapshot(ctx)
	if err != nil {
		return logs.Explain(id, err)
	}
	defer release()
	if id != "" {
		finding, err := logs.Finding(logs.Verify(ctx, e.store, snapshot, logs.Listed{ID: id}))
		if err != nil {
			return err
		}
		return send(finding)
	}
	for finding, err := range logs.CheckAll(ctx, e.store, snapshot, c.Prefix, logs.Verify) {
		if err != nil {
			return err
		}
		if err := send(finding); err != nil {
			return err
		}
	}
	return nil
}
