package workflow

import (
	"fmt"
	"maps"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// A caller with no lease can make a call depend on what it last saw. if_newest compares a number,
// which holds off every other save, but repeats in a workflow that was deleted and made anew.
// if_request_ids compares random IDs, which never repeat, and only those of the names that it lists.

// checkCondition refuses a save with no lease whose condition does not hold.
func (tx *Tx) checkCondition(req *pb.SaveCheckpointRequest) error {
	if len(req.GetIfRequestIds()) > 0 {
		return tx.checkRequestIDs(req.GetIfRequestIds())
	}
	if newest := tx.record.GetCheckpoint(); req.IfNewest != nil && req.GetIfNewest() != newest {
		return refusal.New(pb.Reason_REASON_CONFLICT, "the newest checkpoint of workflow %q is %d, not %d; load it again with: %s",
			tx.ID, newest, req.GetIfNewest(), command("checkpoint", "load", tx.ID))
	}
	return nil
}

// checkRequestIDs refuses unless the newest checkpoint of each name was saved by the expected
// request. An empty ID expects the name to have no checkpoint.
func (tx *Tx) checkRequestIDs(expected map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(expected)) {
		n := tx.head(namePrefix + name)
		holds := n == 0 && expected[name] == ""
		if n != 0 && expected[name] != "" {
			c, _ := tx.tryCheckpoint(n)
			if c == nil {
				return Kind.Subject(tx.ID).Damaged(fmt.Sprintf("the entry of checkpoint %d", n))
			}
			holds = c.GetSaved().GetRequestId() == expected[name]
		}
		if !holds {
			return refusal.New(pb.Reason_REASON_CONFLICT, "the newest checkpoint %q of workflow %q is not the one expected; see: %s",
				name, tx.ID, command("checkpoint", "list", tx.ID))
		}
	}
	return nil
}
