package telemetry

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"
)

const maxResponseSize = 64 << 10

// A collectorTransport carries the OTLP exporter's requests, and does what that exporter has no option for:
//
//   - It keeps the endpoint's query and password, which the exporter leaves out.
//   - It has every network error retried. The exporter would drop a batch while a collector restarts.
//   - It counts the spans that a collector rejects from a batch that it accepts in part.
//   - It logs when the collector begins to fail and when it recovers. The exporter's own errors come only
//     after the last try, and quote the URL and the response, either of which may hold a secret.
type collectorTransport struct {
	base    *http.Transport
	target  *url.URL
	log     *slog.Logger
	dropped *atomic.Uint64
	failing atomic.Bool
}

func newCollectorTransport(target *url.URL, log *slog.Logger, dropped *atomic.Uint64) *collectorTransport {
	base := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	return &collectorTransport{base: base, target: target, log: log, dropped: dropped}
}

// RoundTrip implements [http.RoundTripper]. The response that it returns has no body.
func (t *collectorTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL = t.target
	if user := t.target.User; user != nil && req.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	resp, err := t.base.RoundTrip(req)
	if err != nil {
		t.logHealth(err)
		return nil, temporaryError{err}
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxResponseSize)) // The status has said what matters.
	_ = resp.Body.Close()
	resp.Body = http.NoBody
	resp.ContentLength = 0

	if resp.StatusCode/100 != 2 {
		t.logHealth(fmt.Errorf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
		return resp, nil
	}
	t.logHealth(nil)
	t.dropped.Add(rejectedSpans(body))
	return resp, nil
}

// logHealth logs the first of a run of failures, and the success that ends the run.
func (t *collectorTransport) logHealth(err error) {
	wasFailing := t.failing.Swap(err != nil)
	switch {
	case err != nil && !wasFailing:
		t.log.Warn("the collector does not take spans", "error", err)
	case err == nil && wasFailing:
		t.log.Info("the collector takes spans again")
	}
}

func rejectedSpans(body []byte) uint64 {
	var resp collectorpb.ExportTraceServiceResponse
	err := proto.Unmarshal(body, &resp)
	if err != nil {
		return 0
	}
	return uint64(max(0, resp.GetPartialSuccess().GetRejectedSpans()))
}

// A temporaryError is one that the OTLP exporter retries.
type temporaryError struct{ error }

func (temporaryError) Temporary() bool { return true }
