// Package rpc serves the engine over gRPC. It checks callers and requests, and holds no rule
// of a workflow. methods.go has the table of every RPC, and is the place to start.
//
// It imports the engine and transfer, and never the journal.
package rpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/token"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

const (
	// drainTime is how long calls under way get to end when the server stops.
	drainTime = 3 * time.Second
	// maxStreams is how many calls one connection may have under way.
	maxStreams = 1024
	// Fixed windows spare a ping per call, and bound what a stream can buffer.
	streamWindow = 128 << 10
	connWindow   = 4 << 20
)

// A Server is the gRPC face of one engine.
type Server struct {
	engine  *engine.Engine
	ready   func() error
	grpc    *grpc.Server
	methods map[string]method
	// attachable has the methods of an Attach stream, by the number of their field in Call.
	attachable map[protoreflect.FieldNumber]*attachedMethod
	health     *healthService
	// stopping is done once Stop is called. Waits and streams end with it.
	stopping  context.Context
	stop      context.CancelFunc
	transfers *room
	intake    *room
	storeID   string
	anyUser   bool
	log       *slog.Logger

	connections, attached, watchers, requests quota
	// tokens points to nil if there are none to check.
	tokens     atomic.Pointer[map[string]token.Token]
	turnedAway func(error)
	mu         sync.Mutex
	// lasting has the streams and blocking calls under way, each with the function that ends it.
	lasting map[*principal]context.CancelCauseFunc
}

// Config sets up a Server. Every field may be left out.
type Config struct {
	// StoreID is the identity of the engine's store.
	StoreID string
	TLS     *tls.Config
	Tokens  *token.File
	// AnyUser lets every caller in while there are no tokens, and not only this user and root.
	AnyUser bool
	// TurnedAway is told of each call that is refused for who makes it.
	TurnedAway func(error)
	Logger     *slog.Logger
}

// NewServer returns a server with health and reflection.
func NewServer(e *engine.Engine, cfg Config) (*Server, error) {
	s := &Server{
		engine:      e,
		ready:       e.Ready,
		storeID:     cfg.StoreID,
		anyUser:     cfg.AnyUser,
		turnedAway:  cfg.TurnedAway,
		log:         cmp.Or(cfg.Logger, slog.Default()),
		transfers:   newRoom(maxTransfers),
		intake:      newRoom(maxIntake),
		lasting:     map[*principal]context.CancelCauseFunc{},
		connections: newQuota("connections", maxConnections),
		attached:    newQuota("Attach streams", maxAttached),
		watchers:    newQuota("watchers", maxWatchers),
		requests:    newQuota("requests in flight", maxRequests),
	}
	s.methods = s.methodTable()
	s.attachable = attachedMethods(s.methods)
	s.SetTokens(cfg.Tokens)
	s.stopping, s.stop = context.WithCancel(context.Background())
	transport := insecure.NewCredentials()
	if cfg.TLS != nil {
		transport = credentials.NewTLS(cfg.TLS)
	}
	s.grpc = grpc.NewServer(
		grpc.Creds(transport),
		grpc.StreamInterceptor(s.admitStream),
		// A peer on another machine can vanish without a word, and would hold its places for hours.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Minute, Timeout: 5 * time.Minute}),
		grpc.WaitForHandlers(true),        // The store is closed after Stop.
		grpc.ConnectionTimeout(drainTime), // Otherwise Stop would wait for a peer that connects and says nothing.
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.NumStreamWorkers(uint32(16*runtime.GOMAXPROCS(0))),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	for _, service := range []grpc.ServiceDesc{pb.AgentService_ServiceDesc, pb.OperatorService_ServiceDesc, pb.MemoryService_ServiceDesc} {
		if err := s.register(service); err != nil {
			return nil, err
		}
	}
	s.health = newHealthService(func() error { return s.ready() }, slices.Collect(maps.Keys(s.grpc.GetServiceInfo())))
	grpc_health_v1.RegisterHealthServer(registrar{s}, s.health)
	if err := registerReflection(s.grpc); err != nil {
		return nil, fmt.Errorf("the embedded API descriptors: %w", err)
	}
	return s, nil
}

// Serve answers calls until Stop is called.
func (s *Server) Serve(l net.Listener) error {
	err := s.grpc.Serve(boundedListener{l, s.connections.Weighted, semaphore.NewWeighted(maxSurplus)})
	if !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Stop ends waits and streams, lets other calls finish, and returns once no
// handler is running.
func (s *Server) Stop() {
	s.health.Shutdown()
	s.stop()
	// A stream that gRPC itself serves, such as a health watch, would hold up a graceful stop for
	// ever.
	force := time.AfterFunc(drainTime, s.grpc.Stop)
	defer force.Stop()
	s.grpc.GracefulStop()
}

var errStopping = refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar is stopping; send the call again when it is back")

// untilStop runs something that may last for ever, and ends it if the server stops.
func (s *Server) untilStop(ctx context.Context, run func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	err := run(ctx)
	if err != nil && s.stopping.Err() != nil {
		return errStopping
	}
	return toStatus(err)
}

func toStatus(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	return err
}
