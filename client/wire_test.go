package client_test

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

var errUnavailable = status.Error(codes.Unavailable, "the test broke the stream")

// A wire sees what a client's streams carry. If a hook returns true, the message
// is lost and its stream breaks. A hook may block.
type wire struct {
	call  func(*pb.Call) (lose bool)
	reply func(*pb.Reply) (lose bool)
	// part sees the pieces of large values, in both directions.
	part func() (lose bool)
}

func (w wire) option() client.DialOption {
	return client.GRPCOptions(grpc.WithChainStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			ctx, cut := context.WithCancel(ctx)
			stream, err := open(ctx, desc, conn, method, opts...)
			return &wiredStream{ClientStream: stream, wire: w, cut: cut}, err
		}))
}

type wiredStream struct {
	grpc.ClientStream
	wire
	cut    context.CancelFunc
	broken atomic.Bool
}

func (s *wiredStream) loses(m any) (lose bool) {
	switch m := m.(type) {
	case *pb.AttachRequest:
		lose = s.call != nil && slices.ContainsFunc(m.GetCalls(), s.call)
	case *pb.AttachResponse:
		lose = s.reply != nil && slices.ContainsFunc(m.GetReplies(), s.reply)
	case *pb.WriteBlobRequest, *pb.ReadBlobResponse:
		lose = s.part != nil && s.part()
	}
	if lose {
		s.broken.Store(true)
		s.cut()
	}
	return lose
}

func (s *wiredStream) SendMsg(m any) error {
	if s.loses(m) {
		return errUnavailable
	}
	return s.ClientStream.SendMsg(m)
}

func (s *wiredStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if s.broken.Load() || err == nil && s.loses(m) {
		return errUnavailable
	}
	return err
}

// first returns a hook that loses the first message that matches, and counts the matches.
func first[M any](seen *counter, matches func(M) bool) func(M) bool {
	return func(m M) bool { return matches(m) && seen.Add(1) == 1 }
}

// counting returns a wire that counts every call.
func counting(calls *counter) client.DialOption {
	return wire{call: func(*pb.Call) bool { return calls.Add(1) < 0 }}.option()
}
