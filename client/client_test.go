package client_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

// socket returns an address that is the test's own, with nothing listening.
func socket(t *testing.T) string {
	dir, err := os.MkdirTemp("", "sk") // a socket's path must be shorter than t.TempDir's
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return "unix://" + filepath.Join(dir, "s")
}

func serve(t *testing.T, cfg sidecar.Config) *sidecar.Sidecar {
	t.Helper()
	cfg.MinFree = max(cfg.MinFree, 1)
	s, err := sidecar.Start(cfg)
	must(t, err)
	t.Cleanup(func() { ok(t, s.Close()) })
	return s
}

func TestDialRefusesAMalformedAddress(t *testing.T) {
	for _, addr := range []string{"localhost", "http://127.0.0.1:1", "127.0.0.1:99999", "unix://"} {
		_, err := client.Dial(addr)
		wantSays(t, err, addr, "host:port")
	}
}

func TestDialTakesItsAddressFromTheEnvironment(t *testing.T) {
	t.Setenv("STEPKEEP_ADDR", "")
	equal(t, "the default", dial(t, "").Addr(), "127.0.0.1:7420") // Dial alone connects to nothing

	t.Setenv("STEPKEEP_ADDR", sidecartest.Start(t).Addr())
	ok(t, execute(t.Context(), dial(t, ""), nothing))
	own := socket(t)
	equal(t, "the address when one is given", dial(t, own).Addr(), own)
}

func TestWithNoSidecarTheErrorSaysHowToStartOneAndTheClientStaysUsable(t *testing.T) {
	t.Parallel()
	addr := socket(t)
	c := dial(t, addr, client.FirstContact(100*time.Millisecond))
	wantIs(t, execute(t.Context(), c, forbidden(t)), client.ErrNoSidecar, addr, "stepkeep serve")

	serve(t, sidecar.Config{DataDir: t.TempDir(), Listen: addr})
	poll.Until(t, "the client reaches the sidecar", func() bool { return !errors.Is(execute(t.Context(), c, nothing), client.ErrNoSidecar) })
	ok(t, execute(t.Context(), c, forbidden(t)))
}

// impostor serves gRPC, and answers every stream with handle if that is not nil.
func impostor(t *testing.T, handle grpc.StreamHandler) (addr string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var opts []grpc.ServerOption
	if handle != nil {
		opts = append(opts, grpc.UnknownServiceHandler(handle))
	}
	server := grpc.NewServer(opts...)
	wait := background(func() error { return server.Serve(l) })
	t.Cleanup(func() {
		server.Stop()
		_ = wait()
	})
	return l.Addr().String()
}

func TestAnotherServerAtTheAddressIsNoSidecar(t *testing.T) {
	for name, handle := range map[string]grpc.StreamHandler{
		"one with other services":        nil,
		"a proxy with nothing behind it": func(any, grpc.ServerStream) error { return errUnavailable },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			c := dial(t, impostor(t, handle), client.FirstContact(300*time.Millisecond))
			wantIs(t, execute(ctx, c, forbidden(t)), client.ErrNoSidecar, "stepkeep serve")
		})
	}
}

func TestAStreamThatKeepsBreakingIsNotReopenedInATightLoop(t *testing.T) {
	t.Parallel()
	var streams counter
	c := dial(t, impostor(t, func(_ any, stream grpc.ServerStream) error {
		streams.Add(1)
		_ = stream.SendHeader(nil)
		return errUnavailable
	}))
	began := time.Now()
	wait := background(func() error { return execute(t.Context(), c, forbidden(t)) })
	poll.Until(t, "the client has tried five times", func() bool { return streams.Load() >= 5 })
	if took := time.Since(began); took < 150*time.Millisecond {
		t.Errorf("five streams in %v", took)
	}
	ok(t, c.Close())
	wantIs(t, wait(), client.ErrClosed)
}

func TestTheClientSaysThatItWaitsForTheSidecarAndGoesOnWhenItIsBack(t *testing.T) {
	t.Parallel()
	cfg := sidecar.Config{DataDir: t.TempDir(), Listen: socket(t)}
	s := serve(t, cfg)
	var log logbook
	var count counter
	c := dial(t, cfg.Listen, client.Logger(log.logger()))
	wait := background(func() error {
		return execute(t.Context(), c, func(ctx context.Context) error {
			return client.Do(ctx, "pay", func(ctx context.Context) error { return count.then(s.Close())(ctx) }, client.AtMostOnce())
		})
	})
	log.await(t, "waiting for the Stepkeep sidecar")
	must(t, s.Close()) // which waits for the first
	serve(t, cfg)
	must(t, wait())
	count.want(t, 1)
	log.await(t, "reached the Stepkeep sidecar")
}

func TestADoneContextEndsTheWaitForASidecar(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	wantIs(t, execute(ctx, dial(t, socket(t), client.FirstContact(time.Hour)), forbidden(t)), context.DeadlineExceeded, "waiting for the sidecar")
}

func TestCloseStopsRunningStepsAndCountsAsACrash(t *testing.T) {
	f := start(t)
	c := f.dial()
	wait := background(func() error {
		return execute(t.Context(), c, func(ctx context.Context) error { return client.Do(ctx, "long", untilDone) })
	})
	f.awaitRunning("long")
	ok(t, c.Close())
	wantIs(t, wait(), client.ErrClosed)
	wantIs(t, execute(t.Context(), c, forbidden(t)), client.ErrClosed)
	ok(t, c.Close())
	poll.Until(t, "the crash is counted", func() bool { return f.workflow().GetCrashes() == 1 })
	f.wantStep("long", pb.StepState_STEP_STATE_READY)
}

func TestAFullDiskRefusesWorkBeforeItRuns(t *testing.T) {
	t.Parallel()
	s := serve(t, sidecar.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", MinFree: 1 << 60})
	wantIs(t, execute(t.Context(), dial(t, s.Addr()), forbidden(t)), client.ErrNoSpace)
}
