package memory

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// Govern says whether writes to the namespace need approval. A request with an ID is
// recorded even if it changes nothing, so that a late copy of it changes nothing either.
func (tx *Tx) Govern(req *pb.GovernNamespaceRequest) (*pb.GovernNamespaceResponse, error) {
	set := &pb.GovernanceSet{Governed: req.GetGoverned(), RequestId: req.GetRequestId()}
	worthRecording := set.GetRequestId() != "" || set.GetGoverned() != tx.governed()
	if worthRecording && !tx.Served(governCall, set.GetRequestId()) {
		tx.emit(&pb.Change{Kind: &pb.Change_GovernanceSet{GovernanceSet: set}}, txn.Payload{})
	}
	return &pb.GovernNamespaceResponse{Namespace: tx.Namespace()}, nil
}

func (tx *Tx) applyGovernance(set *pb.GovernanceSet) {
	tx.record.Namespace.Governed = set.GetGoverned()
	tx.NoteServed(governCall, set.GetRequestId())
}

func (s *state) governed() bool { return s.record.GetNamespace().GetGoverned() }
