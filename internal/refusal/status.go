package refusal

import (
	"cmp"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	domain       = "stepkeep"
	reasonPrefix = "REASON_"
	parkKey      = "park_reason"
)

var statusCodes = map[pb.Reason]codes.Code{
	pb.Reason_REASON_INVALID:         codes.InvalidArgument,
	pb.Reason_REASON_LIMIT:           codes.InvalidArgument,
	pb.Reason_REASON_NOT_FOUND:       codes.NotFound,
	pb.Reason_REASON_CONFLICT:        codes.AlreadyExists,
	pb.Reason_REASON_BUSY:            codes.Aborted,
	pb.Reason_REASON_LEASE_LOST:      codes.Aborted,
	pb.Reason_REASON_PARKED:          codes.FailedPrecondition,
	pb.Reason_REASON_UNCERTAIN:       codes.FailedPrecondition,
	pb.Reason_REASON_MISMATCH:        codes.FailedPrecondition,
	pb.Reason_REASON_CANCELED:        codes.FailedPrecondition,
	pb.Reason_REASON_WRONG_STATE:     codes.FailedPrecondition,
	pb.Reason_REASON_NO_SPACE:        codes.ResourceExhausted,
	pb.Reason_REASON_DAMAGED:         codes.DataLoss,
	pb.Reason_REASON_UNAVAILABLE:     codes.Unavailable,
	pb.Reason_REASON_INTERNAL:        codes.Internal,
	pb.Reason_REASON_REWOUND:         codes.Aborted,
	pb.Reason_REASON_RESTORING:       codes.FailedPrecondition,
	pb.Reason_REASON_UNAUTHENTICATED: codes.Unauthenticated,
	pb.Reason_REASON_WRONG_STORE:     codes.Unauthenticated,
	pb.Reason_REASON_DENIED:          codes.PermissionDenied,
}

// GRPCStatus is how gRPC sends e.
func (e *Error) GRPCStatus() *status.Status {
	s := status.New(cmp.Or(statusCodes[e.Reason], codes.Unknown), strings.ToValidUTF8(e.Message, "\uFFFD"))
	info := &errdetails.ErrorInfo{Domain: domain, Reason: strings.TrimPrefix(e.Reason.String(), reasonPrefix)}
	if e.Park != pb.ParkReason_PARK_REASON_UNSPECIFIED {
		info.Metadata = map[string]string{parkKey: e.Park.String()}
	}
	if detailed, err := s.WithDetails(info); err == nil {
		return detailed
	}
	return s
}

// FromStatus returns the Error that a gRPC error carries, or nil if the
// sidecar did not send it.
func FromStatus(err error) *Error {
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			park := pb.ParkReason(pb.ParkReason_value[info.GetMetadata()[parkKey]])
			return &Error{Reason: pb.Reason(pb.Reason_value[reasonPrefix+info.GetReason()]), Message: s.Message(), Park: park}
		}
	}
	return nil
}

// Proto is how an Attach stream sends e.
func (e *Error) Proto() *pb.Refusal {
	return &pb.Refusal{Reason: e.Reason, Message: strings.ToValidUTF8(e.Message, "\uFFFD"), ParkReason: e.Park}
}

// FromProto undoes [Error.Proto].
func FromProto(r *pb.Refusal) *Error {
	return &Error{Reason: r.GetReason(), Message: r.GetMessage(), Park: r.GetParkReason()}
}
