package refusal

import (
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestEveryReasonCrossesTheWireAsAnError(t *testing.T) {
	for number := range pb.Reason_name {
		sent := New(pb.Reason(number), "half a character: \xc3")
		sent.Park = pb.ParkReason(number % int32(len(pb.ParkReason_name)))
		if status.Code(sent) == codes.OK {
			t.Errorf("%v would be sent as a success", sent.Reason)
		}
		want := Error{Reason: sent.Reason, Message: "half a character: \uFFFD", Park: sent.Park}
		for _, got := range []*Error{FromStatus(sent.GRPCStatus().Err()), FromProto(sent.Proto())} {
			if got == nil || *got != want {
				t.Errorf("%v came back as %#v", sent.Reason, got)
			}
		}
	}
}

func TestOtherErrorsAreNoRefusals(t *testing.T) {
	for _, err := range []error{nil, errors.New("plain"), status.Error(codes.Unavailable, "connection refused")} {
		if got := FromStatus(err); got != nil {
			t.Errorf("%v became %#v", err, got)
		}
	}
}
