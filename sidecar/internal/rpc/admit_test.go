package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/testing/testcert"
)

// leave takes all but n places of a quota, as that many callers would.
func leave(q quota, n int64) {
	for q.TryAcquire(1) {
		continue
	}
	q.Release(n)
}

func TestEachLimitRefusesWithItsNameAndNumberAndRecovers(t *testing.T) {
	attach := func(ctx context.Context, u *user) error {
		stream, err := u.Attach(ctx)
		if err != nil {
			return err
		}
		_ = stream.Send(&pb.AttachRequest{Calls: []*pb.Call{{Id: 1}}})
		return errOf(stream.Recv())
	}
	watch := func(ctx context.Context, u *user) error {
		stream, err := u.WatchWorkflow(ctx, &pb.WatchWorkflowRequest{WorkflowId: "w", FromSequence: 1})
		if err != nil {
			return err
		}
		return errOf(stream.Recv())
	}
	for limit, c := range map[string]struct {
		quota func(*Server) quota
		use   func(context.Context, *user) error
	}{
		"4096 connections":    {func(s *Server) quota { return s.connections }, attach},
		"4096 Attach streams": {func(s *Server) quota { return s.attached }, attach},
		"10000 watchers":      {func(s *Server) quota { return s.watchers }, watch},
	} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			f := start(t, nil, func(s *Server) { leave(c.quota(s), 1) })
			first, second := f.as("agent"), f.as("agent")
			first.open("w")
			f.ok(c.use(f.ctx, first))
			var err error
			poll.Until(f, "it answers", func() bool { err = c.use(f.ctx, second); return err == nil || reasonOf(err) != 0 })
			f.refused(err, pb.Reason_REASON_UNAVAILABLE, "limit of "+limit)
			poll.Until(f, "a probe passes", func() bool {
				return errOf(grpc_health_v1.NewHealthClient(second.sdk.Conn()).Check(f.ctx, &grpc_health_v1.HealthCheckRequest{})) == nil
			})
			f.ok(first.sdk.Close())
			poll.Until(f, "there is room", func() bool { return c.use(f.ctx, second) == nil })
		})
	}
	t.Run("4096 requests in flight", func(t *testing.T) {
		f := start(t, nil, func(s *Server) { leave(s.requests, 0) })
		u := f.as("viewer")
		f.refused(errOf(u.GetCaller(f.ctx, &pb.GetCallerRequest{})), pb.Reason_REASON_UNAVAILABLE, "limit of 4096 requests in flight")
		f.server.requests.Release(1)
		for range 2 { // each gives the place back
			must(u, u.GetCaller, &pb.GetCallerRequest{})
		}
	})
}

func TestTheSDKSaysWhichLimitItWaitsFor(t *testing.T) {
	f := start(t, nil, func(s *Server) { leave(s.attached, 0) })
	told := false
	log := slog.New(slog.NewTextHandler(writerFunc(func(line []byte) error {
		if strings.Contains(string(line), "limit of 4096 Attach streams") {
			told = true
			f.server.attached.Release(1)
		}
		return nil
	}), nil))
	if err := f.as("agent", client.Logger(log)).sdk.Start(f.ctx, "n", "w", 0); err != nil || !told {
		t.Errorf("got %v, and told is %v", err, told)
	}
}

func certificate(t *testing.T, name string) ([]tls.Certificate, *x509.CertPool) {
	path := filepath.Join(t.TempDir(), name)
	err := testcert.Write(path)
	pair, loadErr := tls.LoadX509KeyPair(path+".pem", path+".key")
	if err := errors.Join(err, loadErr); err != nil {
		t.Fatal(err)
	}
	authority := x509.NewCertPool()
	authority.AddCert(pair.Leaf)
	return []tls.Certificate{pair}, authority
}

func TestTheSDKConnectsOverMutualTLSOrSaysWhyItCannot(t *testing.T) {
	server, serverCA := certificate(t, "server")
	own, clientCA := certificate(t, "client")
	stranger, strangerCA := certificate(t, "stranger")
	f := start(t, &tls.Config{Certificates: server, ClientCAs: clientCA, ClientAuth: tls.RequireAndVerifyClientCert})
	good := client.TLS(&tls.Config{RootCAs: serverCA, Certificates: own})
	f.ok(f.as("agent", good).sdk.Start(f.ctx, "n", "w", 0))
	if err := f.as("stranger", good).sdk.Start(f.ctx, "n", "w", 0); !errors.Is(err, client.ErrForbidden) {
		t.Errorf("a certificate stood in for a token: %v", err)
	}

	for _, c := range []struct {
		addr   string
		config *tls.Config
		cause  string
	}{
		{f.addr, nil, "use the address tls://" + f.addr},
		{f.addr, &tls.Config{RootCAs: strangerCA, Certificates: own}, "unknown authority"},
		{f.addr, &tls.Config{RootCAs: serverCA}, "client certificate"},
		{"tls://" + f.addr, &tls.Config{RootCAs: serverCA, Certificates: stranger}, "client certificate"},
		{"tls://" + start(t, nil).addr, nil, "does not serve TLS"},
	} {
		sdk, err := client.Dial(c.addr, client.TLS(c.config), client.Logger(quiet), client.FirstContact(50*time.Millisecond))
		f.ok(err)
		defer sdk.Close()
		// On a busy machine it can give up before its first handshake has ended.
		poll.Until(f, "it says "+c.cause, func() bool {
			err = sdk.Start(f.ctx, "n", "w", 0)
			return err == nil || strings.Contains(err.Error(), c.cause)
		})
		if !errors.Is(err, client.ErrNoSidecar) || strings.Contains(err.Error(), "stepkeep serve") {
			t.Errorf("got %v", err)
		}
	}
}
