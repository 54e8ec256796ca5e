package telemetry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	collectorpb "go.opentelemetry.io/proto/slim/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

const (
	maxQueued = 16384
	maxBatch  = 512
	// linger is how long a span waits for others to share its request, and the first delay after a failure.
	linger      = 500 * time.Millisecond
	maxDelay    = 30 * time.Second
	sendTimeout = 10 * time.Second
	flushTime   = 2 * time.Second
	tracesPath  = "/v1/traces"
)

// An Exporter sends spans as OTLP over HTTP. It drops those that it has no room for,
// so that no decision waits for a collector.
type Exporter struct {
	log      *slog.Logger
	url      string
	header   http.Header
	resource *resourcepb.Resource
	client   *http.Client
	queue    chan *tracepb.Span
	dropped  atomic.Uint64
	failing  bool
}

// NewExporter checks the endpoint and reads OpenTelemetry's variables. It sends nothing yet.
func NewExporter(endpoint string, log *slog.Logger) (*Exporter, error) {
	u, err := url.Parse(strings.TrimSpace(endpoint))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("the OTLP endpoint is not an http or https URL, such as http://127.0.0.1:4318") // it may hold a password
	}
	u.Path = strings.TrimSuffix(u.Path, "/")
	if !strings.HasSuffix(u.Path, tracesPath) {
		u.Path += tracesPath
	}
	x := &Exporter{
		log: log, url: u.String(), header: http.Header{}, resource: &resourcepb.Resource{}, queue: make(chan *tracepb.Span, maxQueued),
		client: &http.Client{
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}, Timeout: sendTimeout,
			// A redirect would take the headers to a host that nobody named.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	for _, variable := range []string{"OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"} {
		headers, err := pairsIn(variable)
		if err != nil {
			return nil, err
		}
		for name, value := range headers {
			x.header.Set(name, value)
		}
	}
	x.header.Set("Content-Type", "application/x-protobuf")
	about, err := pairsIn("OTEL_RESOURCE_ATTRIBUTES")
	if err != nil {
		return nil, err
	}
	about["service.name"] = cmp.Or(strings.ToValidUTF8(os.Getenv("OTEL_SERVICE_NAME"), "?"), about["service.name"], "stepkeep")
	for _, key := range slices.Sorted(maps.Keys(about)) {
		x.resource.Attributes = append(x.resource.Attributes, text(key, about[key]))
	}
	return x, nil
}

// pairsIn reads a variable of the form a=1,b=2. Its error quotes nothing, since values are often secret.
func pairsIn(variable string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, pair := range strings.Split(os.Getenv(variable), ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, escaped, ok := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if !ok || err != nil || name == "" || strings.ContainsFunc(name, isNotInName) || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
			return nil, fmt.Errorf("item %d of $%s is not name=value; separate items with commas, and write a comma in a value as %%2C and a percent sign as %%25", i+1, variable)
		}
		pairs[name] = value
	}
	return pairs, nil
}

func isNotInName(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),:;<>?@[\]{}`, r)
}

func (x *Exporter) add(span *tracepb.Span) {
	select {
	case x.queue <- span:
	default:
		x.dropped.Add(1)
	}
}

// run sends spans until stop is done, and then for flushTime at most.
func (x *Exporter) run(stop context.Context) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer x.client.CloseIdleConnections()
	defer context.AfterFunc(stop, func() { time.AfterFunc(flushTime, cancel) })()
	for {
		batch := x.nextBatch(stop)
		if len(batch) == 0 {
			break
		} else if !x.deliver(ctx, stop, batch) {
			x.dropped.Add(uint64(len(batch)))
			if stop.Err() != nil {
				break
			}
		}
	}
	if n := x.dropped.Load() + uint64(len(x.queue)); n > 0 {
		x.log.Warn("some spans never reached the collector", "spans", n)
	}
}

// nextBatch returns no spans only when stop is done and none is left.
func (x *Exporter) nextBatch(stop context.Context) (batch []*tracepb.Span) {
	var due <-chan time.Time
	for len(batch) < maxBatch {
		select {
		case span := <-x.queue:
			batch = append(batch, span)
			if due == nil {
				due = time.After(linger)
			}
		case <-due:
			return batch
		case <-stop.Done():
			if len(x.queue) == 0 {
				return batch
			}
		}
	}
	return batch
}

// deliver tries a batch until the collector takes or refuses it, and once more when stop is done.
func (x *Exporter) deliver(ctx, stop context.Context, batch []*tracepb.Span) bool {
	for delay := linger; ; delay = min(2*delay, maxDelay) {
		last := stop.Err() != nil
		again, err := x.post(ctx, batch)
		if err != nil && !x.failing {
			x.log.Warn("the collector does not take spans", "error", err)
		} else if err == nil && x.failing {
			x.log.Info("the collector takes spans again")
		}
		x.failing = err != nil
		if !again || last {
			return err == nil
		}
		select {
		case <-time.After(delay):
		case <-stop.Done():
		}
	}
}

// post also reports whether another try could succeed.
func (x *Exporter) post(ctx context.Context, batch []*tracepb.Span) (again bool, _ error) {
	body, err := proto.Marshal(&collectorpb.ExportTraceServiceRequest{ResourceSpans: []*tracepb.ResourceSpans{{
		Resource:   x.resource,
		ScopeSpans: []*tracepb.ScopeSpans{{Scope: &commonpb.InstrumentationScope{Name: "stepkeep"}, Spans: batch}},
	}}})
	if err != nil {
		return false, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, x.url, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	req.Header = x.header.Clone()
	resp, err := x.client.Do(req)
	if err != nil {
		return true, cmp.Or(errors.Unwrap(err), err) // less the URL, which may hold a key
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status has said what matters
	if code := resp.StatusCode; code/100 != 2 {
		again = slices.Contains([]int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}, code)
		return again, fmt.Errorf("it answered %d %s", code, http.StatusText(code))
	}
	var taken collectorpb.ExportTraceServiceResponse
	if proto.Unmarshal(answer, &taken) == nil {
		x.dropped.Add(uint64(max(0, taken.GetPartialSuccess().GetRejectedSpans())))
	}
	return false, nil
}
