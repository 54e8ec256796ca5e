// Package floor is the least that a durable step over gRPC and Pebble can cost:
// one call on a batched stream and one synced write. It has no leases, no
// history and no reads, so it cannot resume anything.
//
// It shares Stepkeep's messages and batching, and repeats the gRPC and Pebble
// settings of sidecar/internal/rpc, client and journal/pebblestore. A setting
// that makes those faster belongs here too, or the floor is too easy to reach.
package floor

import (
	"errors"
	"io"
	"net"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/batch"
	"github.com/stepkeep/stepkeep/internal/zerofill"
)

// writers is how many writes of a stream can share one fsync. No workload has
// more steps under way.
const writers = 64

// Serve answers on l, with a database in dir, until l fails or is closed.
func Serve(l net.Listener, dir string) error {
	db, err := pebble.Open(dir, &pebble.Options{
		FS:                 zerofill.FS{FS: vfs.Default},
		FormatMajorVersion: pebble.FormatValueSeparation,
		CacheSize:          32 << 20,
		MemTableSize:       4 << 20,
	})
	if err != nil {
		return err
	}
	s := grpc.NewServer(grpc.WaitForHandlers(true), grpc.StaticStreamWindowSize(512<<10), grpc.StaticConnWindowSize(4<<20))
	pb.RegisterAgentServiceServer(s, server{db: db})
	err = s.Serve(l)
	s.Stop()
	return errors.Join(err, db.Close())
}

type server struct {
	pb.UnimplementedAgentServiceServer
	db *pebble.DB
}

func (s server) Attach(stream pb.AgentService_AttachServer) error {
	replies := batch.NewQueue(func(replies []*pb.Reply) error {
		return stream.Send(&pb.AttachResponse{Replies: replies})
	})
	defer replies.Close()

	// The goroutines last as long as the stream, so their stacks grow only once.
	calls := make(chan *pb.Call)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer close(calls)
	for range writers {
		writing.Go(func() {
			for call := range calls {
				replies.Add(s.write(call))
			}
		})
	}
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, call := range req.GetCalls() {
			calls <- call
		}
	}
}

func (s server) write(call *pb.Call) *pb.Reply {
	reply, step := &pb.Reply{Id: call.GetId()}, call.GetFinishStep()
	if err := s.db.Set([]byte(step.GetStepId()), step.GetResult().GetData(), pebble.Sync); err != nil {
		reply.Response = &pb.Reply_Refusal{Refusal: &pb.Refusal{Message: err.Error()}}
	}
	return reply
}
