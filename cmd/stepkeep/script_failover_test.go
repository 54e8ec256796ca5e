package main

import (
	"net"
	"path"
	"sync"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// lossy METHOD... sets $LOSSY to another address for the sidecar at $STEPKEEP_ADDR. There
// the first call of each METHOD takes effect, but its reply is lost.
func lossy(ts *testscript.TestScript, methods []string) {
	conn, err := grpc.NewClient(ts.Getenv("STEPKEEP_ADDR"), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	ts.Check(err)
	var toLose sync.Map
	for _, method := range methods {
		toLose.Store(method, true)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, near grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(near)
		far, err := conn.NewStream(near.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		if err != nil {
			return err
		}
		_ = near.SendHeader(nil)
		go func() {
			_ = forward(near.RecvMsg, far.SendMsg)
			_ = far.CloseSend()
		}()
		if _, lose := toLose.LoadAndDelete(path.Base(method)); lose {
			_ = far.RecvMsg(&emptypb.Empty{})
			return status.Error(codes.Unavailable, "the reply was lost")
		}
		if s, isStatus := status.FromError(forward(far.RecvMsg, near.SendMsg)); isStatus {
			return s.Err()
		}
		return nil
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	go func() { _ = server.Serve(listener) }()
	ts.Defer(func() {
		server.Stop()
		_ = conn.Close()
	})
	ts.Setenv("LOSSY", listener.Addr().String())
}

// forward passes on messages of any type, as the unknown fields of an empty one.
func forward(receive, send func(any) error) (err error) {
	for err == nil {
		m := &emptypb.Empty{}
		err = receive(m)
		if err == nil {
			err = send(m)
		}
	}
	return err
}
