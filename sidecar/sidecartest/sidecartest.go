// Package sidecartest gives a test a real sidecar, on which it can skip time, send
// signals and answer approvals, and checks that a workflow survives a crash at any step.
//
// It imports both the sidecar and the SDK, and is meant for tests alone.
package sidecartest

import (
	"errors"
	"log/slog"
	"sync"
	"testing"

	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/port"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar"
)

// A Sidecar is a sidecar that runs inside a test's process. Its methods are safe
// to call from any goroutine.
//
// Those that wait for a workflow give it 30 seconds, even to be created. If it
// ends first, or the sidecar refuses what is asked, they call t.Fatalf.
type Sidecar struct {
	t       testing.TB
	log     *slog.Logger
	dir     string
	addr    string
	client  *client.Client
	clock   clock
	appends notifier

	mu   sync.Mutex
	stop func() error
}

// Start runs a sidecar until the test ends. It keeps its journal in a temporary
// directory, listens on a free loopback port, and logs to t.
func Start(t testing.TB) *Sidecar {
	t.Helper()
	addr, release, err := port.Hold() // Otherwise another test could get the port during a restart.
	if err != nil {
		t.Fatalf("cannot find a port for a sidecar: %v", err)
	}
	t.Cleanup(release)
	s := &Sidecar{t: t, log: slog.New(slog.NewTextHandler(t.Output(), nil)), dir: t.TempDir(), addr: addr}
	if err := s.serve(); err != nil {
		t.Fatalf("cannot start a sidecar: %v", err)
	}
	t.Cleanup(s.close)
	// A call that follows Restart waits for the connection to come back.
	waitForReady := client.GRPCOptions(grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	s.client, err = client.Dial(s.addr, client.Logger(s.log), waitForReady)
	if err != nil {
		t.Fatalf("cannot dial the sidecar: %v", err)
	}
	return s
}

// close stops the sidecar. It may be called more than once.
func (s *Sidecar) close() {
	if s.client != nil {
		_ = s.client.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.stop(); err != nil {
		s.t.Errorf("cannot stop the sidecar: %v", err)
	}
}

func (s *Sidecar) serve() error {
	// A test should not depend on how full the machine's disk is.
	store, err := pebblestore.Open(s.dir, pebblestore.Options{MinFree: 1, Logger: s.log})
	if err != nil {
		return err
	}
	skipping := skippingStore{Store: store, clock: &s.clock, appended: s.appends.notify}
	server, err := sidecar.Start(sidecar.Config{Store: skipping, Listen: s.addr, Logger: s.log})
	if err != nil {
		return errors.Join(err, store.Close())
	}
	s.stop = sync.OnceValue(func() error { return errors.Join(server.Close(), store.Close()) })
	return nil
}

// Addr returns the address to dial, for a further client or another process.
func (s *Sidecar) Addr() string { return s.addr }

// Client returns a client of the sidecar: always the same one, which is closed
// when the test ends.
func (s *Sidecar) Client() *client.Client { return s.client }

// Operator returns the service that inspects and steers workflows.
func (s *Sidecar) Operator() pb.OperatorServiceClient {
	return pb.NewOperatorServiceClient(s.client.Conn())
}

// Restart stops the sidecar and starts it again with the same address and data.
// Clients reconnect by themselves. If it cannot, the test is marked as failed.
func (s *Sidecar) Restart() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.stop()
	if err == nil {
		err = s.serve()
	}
	if err != nil {
		s.t.Errorf("cannot restart the sidecar: %v", err)
	}
}
