package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/token"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

const (
	denied  = pb.Reason_REASON_DENIED
	unknown = pb.Reason_REASON_UNAUTHENTICATED
)

// tokensBut has a token named for each role, and one such as "a/agent" that is
// limited to "a/". Each one's secret is its name.
func tokensBut(revoked ...string) *token.File {
	file := &token.File{}
	for _, prefix := range []string{"", "a/"} {
		for _, role := range token.Roles {
			if name := prefix + string(role); !slices.Contains(revoked, name) {
				file.Tokens = append(file.Tokens, token.Token{Name: name, Role: role, Prefix: prefix, SHA256: token.Digest(name)})
			}
		}
	}
	return file
}

// A fixture is a server with those tokens on loopback. Its clock stands still.
type fixture struct {
	*testing.T
	ctx    context.Context
	server *Server
	disk   *faultdisk.Disk
	addr   string
}

func start(t *testing.T, tlsConfig *tls.Config, adjust ...func(*Server)) *fixture {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	f, now := &fixture{T: t, ctx: ctx, disk: faultdisk.New()}, time.Now()
	store, err := pebblestore.Open("/data", pebblestore.Options{FS: f.disk, Logger: quiet, Now: func() time.Time { return now }})
	f.ok(err)
	e, err := engine.New(ctx, engine.Config{Store: store, Logger: quiet})
	f.ok(err)
	f.server, err = NewServer(e, Config{TLS: tlsConfig, Tokens: tokensBut(), Logger: quiet})
	f.ok(err)
	for _, change := range adjust {
		change(f.server)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	f.ok(err)
	f.addr = l.Addr().String()
	var running sync.WaitGroup
	running.Go(func() { e.Run(ctx) })
	running.Go(func() { _ = f.server.Serve(l) })
	t.Cleanup(func() {
		cancel()
		f.server.Stop()
		running.Wait()
		e.Close(context.Background())
		f.ok(store.Close())
	})
	return f
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(got []string, want ...string) {
	f.Helper()
	slices.Sort(got)
	if !slices.Equal(got, want) {
		f.Errorf("got %q, want %q", got, want)
	}
}

func reasonOf(err error) pb.Reason {
	if r := refusal.FromStatus(err); r != nil {
		return r.Reason
	}
	return pb.Reason_REASON_UNSPECIFIED
}

func (f *fixture) refused(err error, want pb.Reason, mention string) {
	f.Helper()
	if reasonOf(err) != want || !strings.Contains(err.Error(), mention) {
		f.Errorf("got %v, want %v with %q", err, want, mention)
	}
}

// awaitVisits waits until this many RPCs that last are open.
func (f *fixture) awaitVisits(n int) {
	f.Helper()
	poll.Until(f, "the streams have come or gone", func() bool {
		f.server.mu.Lock()
		defer f.server.mu.Unlock()
		return len(f.server.lasting) == n
	})
}

// A user is one connection with one token.
type user struct {
	*fixture
	sdk *client.Client
	pb.AgentServiceClient
	pb.OperatorServiceClient
	pb.MemoryServiceClient
}

func (f *fixture) as(secret string, opts ...client.DialOption) *user {
	f.Helper()
	c, err := client.Dial(f.addr, append([]client.DialOption{client.Token(secret), client.Logger(quiet), client.FirstContact(time.Minute)}, opts...)...)
	f.ok(err)
	f.Cleanup(func() { _ = c.Close() })
	return &user{f, c, pb.NewAgentServiceClient(c.Conn()), pb.NewOperatorServiceClient(c.Conn()), pb.NewMemoryServiceClient(c.Conn())}
}

func must[Req, Resp any](u *user, call func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) Resp {
	u.Helper()
	resp, err := call(u.ctx, req)
	u.ok(err)
	return resp
}

func errOf[T any](_ T, err error) error { return err }

func drain[M any](stream grpc.ServerStreamingClient[M]) (all []*M, _ error) {
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, m)
	}
}

func each[T any](all []T, field func(T) string) (fields []string) {
	for _, one := range all {
		fields = append(fields, field(one))
	}
	return fields
}

// methods returns every RPC that the server has registered.
func (f *fixture) methods() (all []protoreflect.MethodDescriptor) {
	for name, info := range f.server.grpc.GetServiceInfo() {
		service, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
		f.ok(err)
		for _, m := range info.Methods {
			all = append(all, service.(protoreflect.ServiceDescriptor).Methods().ByName(protoreflect.Name(m.Name)))
		}
	}
	return all
}

func newRequest(m protoreflect.MethodDescriptor) proto.Message {
	t, _ := protoregistry.GlobalTypes.FindMessageByName(m.Input().FullName())
	return t.New().Interface()
}

// send makes an RPC of any kind with one request, and returns how it first answers.
func (u *user) send(m protoreflect.MethodDescriptor, request proto.Message) error {
	ctx, cancel := context.WithCancel(u.ctx)
	defer cancel()
	stream, err := u.sdk.Conn().NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+string(m.Parent().FullName())+"/"+string(m.Name()))
	u.ok(err)
	_, _ = stream.SendMsg(request), stream.CloseSend() // a refusal comes from RecvMsg
	return stream.RecvMsg(dynamicpb.NewMessage(m.Output()))
}

// sendAttached makes the same call on an Attach stream, if that can carry it.
func (u *user) sendAttached(request proto.Message) (carried bool, _ error) {
	call := &pb.Call{Id: 1}
	for i := range callRequest.Fields().Len() {
		if field := callRequest.Fields().Get(i); field.Message() == request.ProtoReflect().Descriptor() {
			call.ProtoReflect().Set(field, protoreflect.ValueOfMessage(request.ProtoReflect()))
		}
	}
	if call.GetRequest() == nil {
		return false, nil
	}
	stream, err := u.Attach(u.ctx)
	u.ok(err)
	_, _ = stream.Send(&pb.AttachRequest{Calls: []*pb.Call{call}}), stream.CloseSend()
	batches, err := drain(stream)
	if err != nil || batches[0].GetReplies()[0].GetRefusal() == nil {
		return true, err
	}
	return true, refusal.FromProto(batches[0].GetReplies()[0].GetRefusal())
}

func jsonValue(s string) *pb.Value { return &pb.Value{Kind: &pb.Value_Json{Json: s}} }

func (u *user) open(id string) (lease string) {
	u.Helper()
	return must(u, u.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: id}).GetLease()
}

// ask opens a workflow whose step "ask" waits for an approval.
func (u *user) ask(id string) (lease, approval string) {
	u.Helper()
	lease = u.open(id)
	must(u, u.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "ask", Wait: &pb.BeginStepRequest_Approval{Approval: &pb.ApprovalTerms{Action: jsonValue("1")}}})
	return lease, must(u, u.GetStep, &pb.GetStepRequest{WorkflowId: id, StepId: "ask"}).GetStep().GetApprovalId()
}

func put(namespace string) *pb.MemoryWrite {
	return &pb.MemoryWrite{Namespace: namespace, Key: "k", Change: &pb.MemoryWrite_Json{Json: "1"}}
}

func approving(approval string) *pb.DecideApprovalRequest {
	return &pb.DecideApprovalRequest{ApprovalId: approval, Decision: pb.Decision_DECISION_APPROVE, DecidedBy: "the boss"}
}
