package client_test

import (
	"context"
	"path"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A resetStream ends as gRPC reports one that a proxy has reset.
type resetStream struct{ grpc.ClientStream }

func (resetStream) RecvMsg(any) error {
	return status.Error(codes.Internal, "stream terminated by RST_STREAM with error code: INTERNAL_ERROR")
}

func TestABlobStreamThatIsResetIsSentAgain(t *testing.T) {
	f := start(t)
	var reset sync.Map
	resetFirst := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, opts...)
		if _, again := reset.LoadOrStore(path.Base(method), true); !again && method != pb.AgentService_Attach_FullMethodName {
			return resetStream{stream}, err
		}
		return stream, err
	}
	c, err := client.Dial(f.Addr(), client.GRPCOptions(grpc.WithStreamInterceptor(resetFirst)))
	must(t, err)
	defer c.Close()

	for range 2 { // The first writes the result, and the second reads it.
		got, err := client.Execute(t.Context(), c, id, func(ctx context.Context) ([]byte, error) {
			return client.Run(ctx, "charge", func(context.Context) ([]byte, error) { return make([]byte, 4<<20), nil }, client.AtMostOnce())
		})
		if len(got) != 4<<20 {
			t.Fatal(len(got), err)
		}
	}
	for _, method := range []string{"WriteBlob", "ReadBlob"} {
		if _, ok := reset.Load(method); !ok {
			t.Errorf("no %s was reset", method)
		}
	}
}
