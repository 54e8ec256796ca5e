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
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/batch"
	"github.com/stepkeep/stepkeep/internal/zerofill"
)

// A writer makes one write at a time, so the writers of a stream bound how many writes share an fsync.
// A stream starts with enough for conc, and adds more for a fan-out.
const (
	firstWriters = 64
	maxWriters   = 1024
)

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
	var underWay atomic.Int64
	var writing sync.WaitGroup
	defer writing.Wait()
	defer close(calls)
	writers := 0
	addWriter := func() {
		writers++
		writing.Go(func() {
			for call := range calls {
				replies.Add(s.write(call))
				underWay.Add(-1)
			}
		})
	}
	for range firstWriters {
		addWriter()
	}
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, call := range req.GetCalls() {
			needed := min(int(underWay.Add(1)), maxWriters)
			if writers < needed {
				addWriter()
			}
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
