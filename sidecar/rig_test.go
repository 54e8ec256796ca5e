package sidecar_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/faultdisk"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const dataDir = "/data"

var quiet = slog.New(slog.DiscardHandler)

// A rig is a sidecar on Pebble, with clients that have gRPC's default limits.
// Its disk is in memory, and its clock moves only when a test moves it.
type rig struct {
	*testing.T
	ctx   context.Context
	disk  *faultdisk.Disk
	clock atomic.Int64 // since epoch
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

func newRig(t *testing.T) *rig { return newRigOn(t, faultdisk.New()) }

func newRigOn(t *testing.T, disk *faultdisk.Disk) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, disk: disk}
	r.start()
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) start() {
	r.Helper()
	store, err := pebblestore.Open(dataDir, pebblestore.Options{
		FS: r.disk, Logger: quiet, Fatal: func(err error) { panic(err) },
		Now: func() time.Time { return epoch.Add(time.Duration(r.clock.Load())) },
	})
	r.ok(err)
	r.store = &countingStore{Store: store}
	if r.wrap != nil {
		r.store.Store = r.wrap(store)
	}
	config := r.config
	if config.Listen, config.Store = "127.0.0.1:0", r.store; config.Logger == nil {
		config.Logger = quiet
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

// losePower restarts the sidecar with only what it had synced.
func (r *rig) losePower() {
	r.Helper()
	r.disk = r.disk.AfterPowerLoss()
	r.restart()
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

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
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

// A countingStore counts the values that are read through its snapshots.
type countingStore struct {
	journal.Store
	reads   atomic.Int64
	changed func(log string)
}

func (s *countingStore) Notify(changed func(log string)) (stop func()) {
	s.changed = changed
	return s.Store.Notify(changed)
}

func (s *countingStore) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	view, err := s.Store.Snapshot(ctx)
	return countingSnapshot{view, &s.reads}, err
}

type countingSnapshot struct {
	journal.Snapshot
	reads *atomic.Int64
}

func (s countingSnapshot) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	s.reads.Add(1)
	return s.Snapshot.Get(ctx, log, space, key)
}

func (s countingSnapshot) Scan(ctx context.Context, span journal.Range) iter.Seq2[journal.Pair, error] {
	return func(yield func(journal.Pair, error) bool) {
		for pair, err := range s.Snapshot.Scan(ctx, span) {
			if s.reads.Add(1); !yield(pair, err) {
				return
			}
		}
	}
}
