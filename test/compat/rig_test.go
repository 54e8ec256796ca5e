package compat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/journal/pgstore"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestMain(m *testing.M) {
	m.Run()
	pgtest.StopShared()
	if err := goleak.Find(); err != nil {
		panic(err)
	}
}

var (
	quiet = slog.New(slog.DiscardHandler)
	// A fixture is written in the day before it is opened. That lies far ahead because a
	// restore reads the real clock, by which no timer may be due.
	opened = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

// A rig is a sidecar on a data directory or a URL, whose clock moves only when it is told to.
type rig struct {
	*testing.T
	ctx    context.Context
	store  *store
	client *client.Client
	stop   func()
	// leases has the lease of each agent that a script has named.
	leases map[string]string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, where string, now time.Time, config sidecar.Config) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	r := &rig{T: t, ctx: ctx, store: &store{}, leases: map[string]string{}}
	r.store.now.Store(now.UnixNano())
	var err error
	if location.IsURL(where) {
		// Its own clock stands still, so that no stall of the machine gives a lease new grace after a skip.
		r.store.Store, err = pgstore.Open(ctx, where, pgstore.Options{Logger: quiet, Now: func() time.Time { return now }})
	} else {
		r.store.Store, err = pebblestore.Open(where, pebblestore.Options{MinFree: 1, Logger: quiet})
	}
	check(t, err)
	config.Store, config.Listen, config.Logger = r.store, "127.0.0.1:0", quiet
	server, err := sidecar.Start(config)
	check(t, err)
	r.client, err = client.Dial(server.Addr(), client.Logger(quiet), client.GRPCOptions(grpc.WithChainStreamInterceptor(anonymize)))
	check(t, err)
	r.stop = sync.OnceFunc(func() {
		cancel()
		check(t, errors.Join(r.client.Close(), server.Close(), r.store.Close()))
	})
	t.Cleanup(r.stop)
	return r
}

type store struct {
	journal.Store
	now     atomic.Int64
	changed func(log string)
	// held is a log whose appends fail.
	held atomic.Value
}

func (s *store) Append(ctx context.Context, appends ...*journal.Append) error {
	if slices.ContainsFunc(appends, func(a *journal.Append) bool { return s.held.Load() == a.Log }) {
		return errors.New("the log is held back")
	}
	return s.Store.Append(ctx, appends...)
}

func (s *store) Now() time.Time { return time.Unix(0, s.now.Load()) }

func (s *store) Notify(changed func(log string)) (stop func()) {
	s.changed = changed
	return s.Store.Notify(changed)
}

func (r *rig) skip(d time.Duration) {
	r.store.now.Add(int64(d))
	r.store.changed("")
}

// anonymize keeps the machine's name and paths, which the SDK sends, out of the store.
func anonymize(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, opts...)
	return anonymous{stream}, err
}

type anonymous struct{ grpc.ClientStream }

func (a anonymous) SendMsg(m any) error {
	sent := proto.Clone(m.(proto.Message))
	visit(sent, func(part proto.Message) {
		switch part := part.(type) {
		case *pb.OpenWorkflowRequest:
			part.Owner = "an agent"
		case *pb.Snapshot:
			part.Directory = []byte("/workspace")
		}
	})
	return a.ClientStream.SendMsg(sent)
}

// visit calls f with m and each message inside it.
func visit(m proto.Message, f func(proto.Message)) {
	_ = protorange.Range(m.ProtoReflect(), func(path protopath.Values) error { // only the callback could fail
		if part, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			f(part.Interface())
		}
		return nil
	})
}

// try calls any method of the API with a request in the text format. The replies of a
// stream are merged.
func (r *rig) try(name, text string) (proto.Message, error) {
	r.Helper()
	var method protoreflect.MethodDescriptor
	for _, file := range []protoreflect.FileDescriptor{pb.File_stepkeep_v1_agent_proto, pb.File_stepkeep_v1_operator_proto,
		pb.File_stepkeep_v1_memory_proto} {
		if m := file.Services().Get(0).Methods().ByName(protoreflect.Name(name)); m != nil {
			method = m
		}
	}
	empty := func(d protoreflect.MessageDescriptor) proto.Message {
		kind, err := protoregistry.GlobalTypes.FindMessageByName(d.FullName())
		check(r.T, err)
		return kind.New().Interface()
	}
	request, reply := empty(method.Input()), empty(method.Output())
	check(r.T, prototext.Unmarshal([]byte(text), request))
	stream, err := r.client.Conn().NewStream(r.ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+string(method.Parent().FullName())+"/"+name)
	check(r.T, err)
	check(r.T, errors.Join(stream.SendMsg(request), stream.CloseSend()))
	for {
		part := empty(method.Output())
		if err := stream.RecvMsg(part); errors.Is(err, io.EOF) {
			return reply, nil
		} else if err != nil {
			return nil, err
		}
		proto.Merge(reply, part)
	}
}

func (r *rig) call(name, text string) proto.Message {
	r.Helper()
	reply, err := r.try(name, text)
	if err != nil {
		r.Fatalf("%s %s: %v", name, text, err)
	}
	return reply
}

func of(id string) string { return `workflow_id:"` + id + `" ` }

func (r *rig) workflow(id string) *pb.Workflow {
	r.Helper()
	return r.call("GetWorkflow", of(id)).(*pb.GetWorkflowResponse).GetWorkflow()
}

func (r *rig) workflows() []*pb.Workflow {
	r.Helper()
	return r.call("ListWorkflows", "page_size:1000").(*pb.ListWorkflowsResponse).GetWorkflows()
}

func (r *rig) approve(id, answer string) {
	r.Helper()
	pending := r.call("ListApprovals", of(id)).(*pb.ListApprovalsResponse).GetApprovals()
	if len(pending) == 0 {
		r.Fatalf("%s has no pending approval", id)
	}
	r.call("DecideApproval", `approval_id:"`+pending[0].GetApprovalId()+`" decision:DECISION_APPROVE decided_by:"finance" `+answer)
}

// await polls a call until its reply, as text, has a word.
func (r *rig) await(word, name, text string) {
	r.Helper()
	var last string
	found := poll.Holds(func() bool {
		reply, err := r.try(name, text)
		last = fmt.Sprint(reply, " ", err)
		return err == nil && strings.Contains(prototext.Format(reply), word)
	})
	if !found {
		r.Fatalf("%s %s has no %s: %s", name, text, word, last)
	}
}
