package client_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/testing/relay"
	"github.com/stepkeep/stepkeep/internal/testing/testcert"
	"github.com/stepkeep/stepkeep/sidecar"
)

// A pair is a client with two addresses for the fixture's sidecar. The second is cut
// at first, so that however slow the machine is, the client begins with the first.
type pair struct {
	*fixture
	first, second *relay.Relay
	c             *client.Client
	log           logbook
}

func startPair(t *testing.T, opts ...client.DialOption) *pair {
	p := &pair{fixture: start(t)}
	p.first, p.second = relay.Start(t, p.Addr()), relay.Start(t, p.Addr())
	p.second.Cut()
	p.c = dial(t, p.first.Addr()+" , "+p.second.Addr()+",", append(opts, client.Logger(p.log.logger()), client.FirstContact(time.Minute))...)
	return p
}

func (p *pair) wantOneMove() {
	p.t.Helper()
	equal(p.t, "the moves in the log\n"+p.log.String(), strings.Count(p.log.String(), `moved to another Stepkeep sidecar" addr=`+p.second.Addr()), 1)
}

func TestAGuardedBodyRunsOnceWhenItsSidecarIsLost(t *testing.T) {
	t.Parallel()
	large := bytes.Repeat([]byte("receipt "), 80_000)
	for name, c := range map[string]struct {
		lose   func(*relay.Relay)
		result []byte
	}{
		"cut during the body":       {(*relay.Relay).Cut, []byte("receipt")},
		"stalled during the finish": {func(r *relay.Relay) { r.StallAfter(0) }, []byte("receipt")},
		"stalled during the upload": {func(r *relay.Relay) { r.StallAfter(len(large) / 2) }, large},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPair(t)
			var count counter
			must(t, execute(t.Context(), p.c, func(ctx context.Context) error {
				got, err := client.Run(ctx, "pay", func(context.Context) ([]byte, error) {
					count.Add(1)
					c.lose(p.first)
					p.second.Mend()
					return c.result, nil
				}, client.AtMostOnce())
				equal(t, "whether the result is the body's", bytes.Equal(got, c.result), true)
				return err
			}))
			count.want(t, 1)
			p.wantState(completed)
			equal(t, "the number of executions", p.workflow().GetExecutions(), 1)
			p.wantOneMove()
		})
	}
}

func TestWithEverySidecarAwayAWorkerWaitsAndGoesOnWithTheFirstThatIsBack(t *testing.T) {
	p := startPair(t)
	var count counter
	serveOn(t, job(p.c, func(ctx context.Context) error {
		return client.Do(ctx, "pay", func(context.Context) error {
			if count.Add(1) == 1 {
				p.first.Cut()
			}
			return nil
		}, client.AtMostOnce())
	}))
	must(t, p.Client().Start(t.Context(), "job", id, nil))
	poll.Until(t, "the body has run", func() bool { return count.Load() == 1 })
	operator := pb.NewOperatorServiceClient(p.c.Conn())
	poll.Until(t, "a call that does not wait names both addresses", func() bool {
		_, err := operator.GetCaller(t.Context(), &pb.GetCallerRequest{})
		return status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), p.first.Addr()) && strings.Contains(err.Error(), p.second.Addr())
	})
	p.log.await(t, "waiting for the Stepkeep sidecar")

	p.second.Mend()
	must(t, p.await(id))
	must(t, p.Client().Start(t.Context(), "job", "later", nil))
	must(t, p.await("later"))
	count.want(t, 2)
	p.wantOneMove()
}

func TestAWorkerUnloadsAWorkflowHoweverLongTheSidecarsAreAway(t *testing.T) {
	p := startPair(t)
	cut := make(chan struct{})
	w := client.NewWorker(p.c, atOnce)
	client.Register(w, "job", func(ctx context.Context, _ any) (any, error) {
		defer close(cut)
		defer p.first.Cut()
		return nil, client.Sleep(ctx, "nap", day)
	}, client.LeaseTTL(time.Hour))
	must(t, p.Client().Start(t.Context(), "job", id, nil))
	serveOn(t, w)
	<-cut
	time.Sleep(5500 * time.Millisecond) // longer than a worker that is stopping would wait
	p.second.Mend()
	p.awaitUnloaded()
}

func TestAWatchFollowsToTheNextSidecar(t *testing.T) {
	p := startPair(t)
	put := func(key string) { ok(t, errOf(p.Client().Memory("notes").Put(t.Context(), key, 1))) }
	put("before")
	var keys []string
	wantIs(t, p.c.Memory("notes").Watch(t.Context(), 0, func(v client.MemoryVersion) error {
		keys = append(keys, v.Key)
		if len(keys) > 1 {
			return errBoom
		}
		p.first.StallAfter(0)
		p.second.Mend()
		put("after")
		return nil
	}), errBoom)
	equal(t, "the keys", keys, []string{"before", "after"})
}

func TestALeaseIsRenewedAtOnceOnTheNextSidecarAndOutlastsItsClient(t *testing.T) {
	renewed := make(chan struct{})
	tell := sync.OnceFunc(func() { close(renewed) })
	p := startPair(t, wire{reply: func(r *pb.Reply) bool {
		if r.GetRenewLease() != nil {
			tell()
		}
		return false
	}}.option())
	wantIs(t, execute(t.Context(), p.c, func(context.Context) error {
		p.first.Cut()
		p.second.Mend()
		<-renewed
		return p.c.Close()
	}, client.LeaseTTL(time.Hour)), client.ErrClosed)
	wantIs(t, p.execute(forbidden(t), client.NoWait()), client.ErrBusy)
}

func TestAReplyThatTakesLongerThanASidecarMayBeSilentGetsThrough(t *testing.T) {
	p, want := startPair(t), noise(240_000)
	report := func(context.Context) ([]byte, error) { return want, nil }
	ok(t, errOf(client.Execute(t.Context(), p.Client(), id, report)))
	p.first.Slow(len(want) / 3)
	p.second.Slow(len(want) / 3)
	p.second.Mend()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := client.Execute(ctx, p.c, id, report)
	must(t, err)
	equal(t, "whether the result is the recorded one", bytes.Equal(got, want), true)
}

func TestTheFirstContactTriesEveryAddressHoweverShortItsPatience(t *testing.T) {
	f := start(t)
	dead, frozen := socket(t), relay.Start(t, f.Addr())
	frozen.StallAfter(0)
	last := socket(t)
	err := execute(t.Context(), dial(t, dead+","+frozen.Addr()+","+last, client.FirstContact(0)), forbidden(t))
	wantIs(t, err, client.ErrNoSidecar, dead+": no such file", frozen.Addr()+": it was silent", last+": no such file")
}

func TestEachAddressHasItsOwnTLS(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "sidecar")
	must(t, testcert.Write(path))
	cert, err := tls.LoadX509KeyPair(path+".pem", path+".key")
	must(t, err)
	trusted := x509.NewCertPool()
	trusted.AddCert(cert.Leaf)
	s, err := sidecar.Start(sidecar.Config{DataDir: t.TempDir(), MinFree: 1, Listen: "127.0.0.1:0", TLS: &tls.Config{Certificates: []tls.Certificate{cert}}, Logger: new(logbook).logger()})
	must(t, err)
	defer s.Close()

	// The certificate has only the IP address.
	var log logbook
	misnamed := strings.Replace(s.Addr(), "127.0.0.1", "localhost", 1)
	c := dial(t, socket(t)+","+misnamed+","+s.Addr(), client.TLS(&tls.Config{RootCAs: trusted}), client.Logger(log.logger()), client.FirstContact(time.Minute))
	must(t, execute(t.Context(), c, nothing))
	log.await(t, `moved to another Stepkeep sidecar" addr=`+s.Addr())
}

func TestEveryAddressOfAListIsChecked(t *testing.T) {
	wantSays(t, errOf(client.Dial(":1,sidecar,:2")), `"sidecar" is not an address`)
	wantSays(t, errOf(client.Dial("tls://a.invalid:1,:2,b.invalid:3", client.Token("s"))), "use the address tls://b.invalid:3")
	equal(t, "the list", dial(t, " :1 , 127.0.0.1:1,unix:///s,").Addr(), ":1,unix:///s")
}
