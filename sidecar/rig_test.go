package sidecar_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar"
)

var quiet = slog.New(slog.DiscardHandler)

// A rig is a sidecar with clients that have gRPC's default limits. Its clock moves
// only when a test moves it.
type rig struct {
	*testing.T
	ctx context.Context
	// Its store is Pebble on this disk in memory, or else PostgreSQL at url.
	disk  *faultdisk.Disk
	url   string
	clock *atomic.Int64 // since epoch; with none, the time is the store's own
	// config has any further settings for the next start.
	config sidecar.Config
	// wrap, if set, comes between the sidecar and its store from the next start.
	wrap func(journal.Store) journal.Store

	store    *countingStore
	sidecar  *sidecar.Sidecar
	conn     *grpc.ClientConn
	agent    pb.AgentServiceClient
	operator pb.OperatorServiceClient
	memory   pb.MemoryServiceClient
	stop     func()
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// newRig starts a sidecar on an empty store of the back end that is being tested.
func newRig(t *testing.T) *rig {
	if !onPostgres() {
		return newRigOn(t, faultdisk.New())
	}
	t.Log("on PostgreSQL")
	return launch(&rig{T: t, url: postgres(t).NewURL(), clock: new(atomic.Int64)})
}

func newRigOn(t *testing.T, disk *faultdisk.Disk) *rig {
	return launch(&rig{T: t, disk: disk, clock: new(atomic.Int64)})
}

func launch(r *rig) *rig {
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Minute)
	r.Cleanup(cancel)
	r.ctx = ctx
	r.start()
	r.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) start() {
	r.Helper()
	store, err := r.openStore()
	r.ok(err)
	r.store = &countingStore{Store: store}
	if r.wrap != nil {
		r.store.Store = r.wrap(store)
	}
	config := r.config
	config.Listen, config.Store = "127.0.0.1:0", r.store
	if config.Logger == nil {
		config.Logger = quiet
	}
	if bulk, ok := store.(journal.BulkReader); ok {
		config.Store = bulkStore{r.store, bulk}
	}
	r.sidecar, err = sidecar.Start(config)
	r.ok(err)
	r.conn = dial(r.T, r.sidecar.Addr())
	r.agent, r.operator, r.memory = pb.NewAgentServiceClient(r.conn), pb.NewOperatorServiceClient(r.conn), pb.NewMemoryServiceClient(r.conn)
	r.stop = sync.OnceFunc(func() { r.ok(errors.Join(r.sidecar.Close(), store.Close())) })
}

func dial(t *testing.T, addr string) *grpc.ClientConn {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) restart() {
	r.Helper()
	r.stop()
	r.start()
}

// kill stops the sidecar, and leaves the store with only what it had synced.
func (r *rig) kill() {
	r.Helper()
	r.cutPower()
	r.stop()
}

func (r *rig) losePower() {
	r.Helper()
	r.kill()
	r.start()
}

func (r *rig) pass(d time.Duration) { r.clock.Add(int64(d)) }

// skip is pass, and also tells the sidecar, whose timers then fire.
func (r *rig) skip(d time.Duration) {
	r.pass(d)
	r.store.changed("")
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		r.Fatalf("-want +got:\n%.2000s", diff)
	}
}

// The refusals, each with the status code that reason.proto promises.
type refusalKind struct {
	code   codes.Code
	reason pb.Reason
}

var (
	invalid     = refusalKind{codes.InvalidArgument, pb.Reason_REASON_INVALID}
	overLimit   = refusalKind{codes.InvalidArgument, pb.Reason_REASON_LIMIT}
	notFound    = refusalKind{codes.NotFound, pb.Reason_REASON_NOT_FOUND}
	conflict    = refusalKind{codes.AlreadyExists, pb.Reason_REASON_CONFLICT}
	busy        = refusalKind{codes.Aborted, pb.Reason_REASON_BUSY}
	leaseLost   = refusalKind{codes.Aborted, pb.Reason_REASON_LEASE_LOST}
	parked      = refusalKind{codes.FailedPrecondition, pb.Reason_REASON_PARKED}
	canceled    = refusalKind{codes.FailedPrecondition, pb.Reason_REASON_CANCELED}
	wrongState  = refusalKind{codes.FailedPrecondition, pb.Reason_REASON_WRONG_STATE}
	rewound     = refusalKind{codes.Aborted, pb.Reason_REASON_REWOUND}
	restoring   = refusalKind{codes.FailedPrecondition, pb.Reason_REASON_RESTORING}
	noSpace     = refusalKind{codes.ResourceExhausted, pb.Reason_REASON_NO_SPACE}
	damaged     = refusalKind{codes.DataLoss, pb.Reason_REASON_DAMAGED}
	unavailable = refusalKind{codes.Unavailable, pb.Reason_REASON_UNAVAILABLE}
)

// refused checks an error's code, its ErrorInfo and what its message mentions.
func (r *rig) refused(err error, want refusalKind, mentions ...string) {
	r.Helper()
	got := refusal.FromStatus(err)
	if got == nil || (refusalKind{status.Code(err), got.Reason}) != want {
		r.Errorf("got %v, want %v with %v", err, want.code, want.reason)
		return
	}
	for _, text := range mentions {
		if !strings.Contains(got.Message, text) {
			r.Errorf("%q does not mention %q", got.Message, text)
		}
	}
}

type rpc[Req, Resp any] func(context.Context, Req, ...grpc.CallOption) (Resp, error)

// must makes a call that should succeed.
func must[Req, Resp any](r *rig, call rpc[Req, Resp], req Req) Resp {
	r.Helper()
	resp, err := call(r.ctx, req)
	r.ok(err)
	return resp
}

// try makes a call for its error.
func try[Req, Resp any](r *rig, call rpc[Req, Resp], req Req) error {
	_, err := call(r.ctx, req)
	return err
}

// drain reads a stream to its end.
func drain[M any](stream grpc.ServerStreamingClient[M]) (all []*M, err error) {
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

func noise(seed uint64, n int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b)
	return b
}
