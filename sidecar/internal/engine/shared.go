package engine

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// Ready refuses if the store is out of reach, so that a caller can try another
// sidecar. It does not wait.
func (e *Engine) Ready() error {
	if shared := e.store.Sharing(); shared != nil {
		if _, err := shared.Contact(); err != nil {
			return refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar cannot use its store: %v", err)
		}
	}
	return nil
}
