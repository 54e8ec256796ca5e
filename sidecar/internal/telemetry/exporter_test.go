package telemetry

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A loopbackCollector runs outside the test's synctest bubble. It closes each connection after its
// answer, since the fake clock stands still while a goroutine in the bubble waits on the network.
type loopbackCollector struct {
	url      string
	requests atomic.Int32
}

// newLoopbackCollector answers the first request with first, and accepts the rest.
func newLoopbackCollector(t *testing.T, first http.HandlerFunc) *loopbackCollector {
	c := &loopbackCollector{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Connection", "close")
		if c.requests.Add(1) == 1 {
			first(w, req)
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// wantAfter lets time pass, and checks how many requests have come by then.
func (c *loopbackCollector) wantAfter(t *testing.T, d time.Duration, want int32) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := c.requests.Load(); got != want {
		t.Errorf("the collector has had %d requests, want %d", got, want)
	}
}

// export starts an exporter and gives it n spans.
func export(t *testing.T, endpoint string, n int) *Exporter {
	x, err := NewExporter(endpoint, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	x.start()
	t.Cleanup(x.close)
	for i := range n {
		x.add(&span{SpanContext: spanContext("workflow", spanID(i))})
	}
	return x
}

func wantDropped(t *testing.T, x *Exporter, want uint64) {
	t.Helper()
	if got := x.dropped.Load(); got != want {
		t.Errorf("dropped %d spans, want %d", got, want)
	}
}

func busy(retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

func TestTheCollectorsRetryAfterIsHeeded(t *testing.T) {
	// A bubble's clock starts at midnight on 1 January 2000.
	for form, value := range map[string]string{"seconds": "120", "date": "Sat, 01 Jan 2000 00:02:00 GMT"} {
		t.Run(form, func(t *testing.T) {
			c := newLoopbackCollector(t, busy(value))
			synctest.Test(t, func(t *testing.T) {
				x := export(t, c.url, 1)
				c.wantAfter(t, 119*time.Second, 1)
				c.wantAfter(t, 2*time.Second, 2)
				wantDropped(t, x, 0)
			})
		})
	}
}

func TestARetryAfterOfAYearHoldsUpSpansForAnHour(t *testing.T) {
	c := newLoopbackCollector(t, busy("31536000"))
	synctest.Test(t, func(t *testing.T) {
		x := export(t, c.url, maxBatch+1)
		c.wantAfter(t, time.Hour-time.Second, 1)
		c.wantAfter(t, 2*time.Second, 2)
		wantDropped(t, x, maxBatch)
	})
}

func TestABatchIsSentAgainAfterANetworkError(t *testing.T) {
	c := newLoopbackCollector(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	synctest.Test(t, func(t *testing.T) {
		x := export(t, c.url, 1)
		c.wantAfter(t, time.Minute, 2)
		wantDropped(t, x, 0)
	})
}

func TestOnlyTheRejectedSpansOfABatchCountAsDropped(t *testing.T) {
	c := newLoopbackCollector(t, func(w http.ResponseWriter, _ *http.Request) {
		body, _ := proto.Marshal(&collectorpb.ExportTraceServiceResponse{
			PartialSuccess: &collectorpb.ExportTracePartialSuccess{RejectedSpans: 2},
		})
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = w.Write(body)
	})
	synctest.Test(t, func(t *testing.T) {
		x := export(t, c.url, 5)
		c.wantAfter(t, time.Minute, 1)
		wantDropped(t, x, 2)
	})
}

func TestTheEndpointsQueryAndPasswordReachTheCollector(t *testing.T) {
	c := newLoopbackCollector(t, func(_ http.ResponseWriter, req *http.Request) {
		user, password, _ := req.BasicAuth()
		if user != "me" || password != "hush" || req.RequestURI != "/v1/traces?key=1" {
			t.Errorf("got %s from %q with the password %q", req.RequestURI, user, password)
		}
	})
	synctest.Test(t, func(t *testing.T) {
		export(t, strings.Replace(c.url, "://", "://me:hush@", 1)+"?key=1", 1)
		c.wantAfter(t, time.Minute, 1)
	})
}

func TestAFullQueueDropsSpansInsteadOfWaiting(t *testing.T) {
	c := newLoopbackCollector(t, busy("120"))
	synctest.Test(t, func(t *testing.T) {
		x := export(t, c.url, maxPending+3)
		wantDropped(t, x, 3)
	})
}

// A workflow that is open during an upgrade must keep its trace, and its spans their parents.
func TestIDsAreThoseOfEarlierReleases(t *testing.T) {
	tr := &tracer{root: rootID("x"), event: txn.Event{Sequence: 7}}
	got := []string{traceID("x").String(), tr.root.String(), tr.executionID().String(), tr.attemptID("pay", 2).String(), tr.eventID().String()}
	want := "d51ae2315e33ef17ec7e5350afc5ae26 dc572c9715e9e09f 53a20ce2c4c6910a bde623e35efe6fd6 fd19435d7f646d13"
	if strings.Join(got, " ") != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
