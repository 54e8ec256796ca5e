package workflow

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// knownError returns the fields of an error that have limits, without its cause.
func knownError(e *pb.Error) *pb.Error {
	known := &pb.Error{Code: e.GetCode(), Message: e.GetMessage(), DetailsJson: e.GetDetailsJson()}
	for _, link := range e.GetChain() {
		known.Chain = append(known.Chain, &pb.ErrorLink{
			Types:      link.GetTypes(),
			Message:    link.GetMessage(),
			FieldsJson: link.GetFieldsJson(),
		})
	}
	return known
}

func errorPayload(e *pb.Error) txn.Payload {
	stored := knownError(e)
	if cause := e.GetCause(); cause != nil {
		stored.Cause = &pb.StepError{StepId: cause.GetStepId(), Error: knownError(cause.GetError())}
	}
	return txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_ERROR, txn.Marshal(stored))
}

// outcomePayload returns the payload of whichever of the two is set, if either is.
func outcomePayload(result *pb.Value, failure *pb.Error) txn.Payload {
	if failure != nil {
		return errorPayload(failure)
	}
	if result != nil {
		return txn.ValuePayload(result)
	}
	return txn.Payload{}
}
