package telemetry_test

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/journal/pgstore"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestMain(m *testing.M) {
	m.Run()
	pgtest.StopShared()
	if err := goleak.Find(); err != nil {
		panic(err)
	}
}

const (
	// marker is in every payload that these tests write.
	marker = "s3cr3t"
	floor  = 1 << 20
	ttl    = time.Hour
)

var (
	secret    = &pb.Value{Kind: &pb.Value_Json{Json: `"` + marker + `"`}}
	declined  = &pb.Error{Code: "declined", Message: marker, DetailsJson: `"` + marker + `"`}
	epoch     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	scrapeURL = regexp.MustCompile(`metrics=(\S+)`)
)

// A rig is a sidecar with metrics and traces, on Pebble in memory. Each look at its
// clock moves that on by a microsecond. When its test ends, it checks that no payload got out.
type rig struct {
	*testing.T
	config    sidecar.Config
	disk      *faultdisk.Disk
	url       string // if set, the store is there and not on disk
	clock     *atomic.Int64
	log       logBuffer
	collector *collector
	agent     pb.AgentServiceClient
	operator  pb.OperatorServiceClient
	stop      func()
}

func newRig(t *testing.T, adjust ...func(*rig)) *rig {
	r := &rig{T: t, disk: faultdisk.New(), clock: new(atomic.Int64), collector: newCollector(t)}
	r.config = sidecar.Config{
		Listen: "127.0.0.1:0", Metrics: "127.0.0.1:0", OTLPEndpoint: r.collector.URL,
		Logger: slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	for _, change := range adjust {
		change(r)
	}
	r.start()
	t.Cleanup(func() {
		r.stop()
		r.isClean("the log", r.log.String())
		for _, request := range r.collector.taken() {
			r.isClean("a span", request.String())
		}
	})
	return r
}

func (r *rig) isClean(what, text string) {
	if strings.Contains(text, marker) {
		r.Errorf("%s holds a payload:\n%s", what, text)
	}
}

func (r *rig) openStore() journal.Store {
	now := func() time.Time { return epoch.Add(time.Duration(r.clock.Add(1000))) }
	if r.url != "" {
		return must(pgstore.Open(r.Context(), r.url, pgstore.Options{Logger: r.config.Logger, Now: now}))
	}
	return must(pebblestore.Open("/data", pebblestore.Options{FS: r.disk, MinFree: floor, Logger: r.config.Logger, Now: now}))
}

func (r *rig) start() {
	store := r.openStore()
	r.config.Store = store
	s := must(sidecar.Start(r.config))
	conn := must(grpc.NewClient(s.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	r.agent, r.operator = pb.NewAgentServiceClient(conn), pb.NewOperatorServiceClient(conn)
	r.stop = sync.OnceFunc(func() {
		for _, c := range []io.Closer{conn, s, store} {
			if err := c.Close(); err != nil {
				r.Error(err)
			}
		}
	})
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

// losePower starts a sidecar with only what the last one had synced.
func (r *rig) losePower() {
	r.disk = r.disk.AfterPowerLoss()
	r.restart()
}

func (r *rig) pass(d time.Duration) { r.clock.Add(int64(d)) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (r *rig) open(id string) string {
	return must(r.agent.OpenWorkflow(r.Context(), &pb.OpenWorkflowRequest{
		WorkflowId: id, Name: "checkout", Input: secret, Labels: map[string]string{marker: marker}, Owner: marker, LeaseTtl: durationpb.New(ttl),
	})).GetLease()
}

func (r *rig) begin(lease, step string, req *pb.BeginStepRequest) *pb.BeginStepResponse {
	if req == nil {
		req = &pb.BeginStepRequest{}
	}
	req.Lease, req.StepId = lease, step
	if i := strings.LastIndexByte(step, '/'); i >= 0 {
		req.ParentStepId = step[:i]
	}
	return must(r.agent.BeginStep(r.Context(), req))
}

func guarded() *pb.BeginStepRequest { return &pb.BeginStepRequest{Guarded: true} }

func approval() *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Wait: &pb.BeginStepRequest_Approval{Approval: &pb.ApprovalTerms{Action: secret}}}
}

func (r *rig) succeed(lease, step string) {
	must(r.agent.FinishStep(r.Context(), &pb.FinishStepRequest{Lease: lease, StepId: step, Outcome: &pb.FinishStepRequest_Result{Result: secret}}))
}

// fail leaves the step with one more attempt.
func (r *rig) fail(lease, step string) {
	must(r.agent.FinishStep(r.Context(), &pb.FinishStepRequest{
		Lease: lease, StepId: step, Outcome: &pb.FinishStepRequest_Error{Error: declined}, Retry: &pb.RetryPolicy{MaxAttempts: 2},
	}))
}

// run does what an SDK does with a plain step.
func (r *rig) run(lease, step string) {
	if r.begin(lease, step, nil).GetExecute() != nil {
		r.succeed(lease, step)
	}
}

func (r *rig) close(lease string, req *pb.CloseWorkflowRequest) {
	req.Lease = lease
	must(r.agent.CloseWorkflow(r.Context(), req))
}

func (r *rig) complete(lease string) {
	r.close(lease, &pb.CloseWorkflowRequest{Outcome: &pb.CloseWorkflowRequest_Result{Result: secret}})
}

func (r *rig) crash(lease string) {
	r.close(lease, &pb.CloseWorkflowRequest{Outcome: &pb.CloseWorkflowRequest_Crashed{Crashed: true}})
}

// parkUncertain leaves a workflow parked on its step "charge".
func (r *rig) parkUncertain(id string) {
	lease := r.open(id)
	r.begin(lease, "charge", guarded())
	r.crash(lease)
	lease = r.open(id)
	r.begin(lease, "charge", guarded())
	r.close(lease, &pb.CloseWorkflowRequest{})
}

func (r *rig) resolve(id string) {
	must(r.operator.ResolveStep(r.Context(), &pb.ResolveStepRequest{
		WorkflowId: id, StepId: "charge", Note: marker, Resolution: &pb.ResolveStepRequest_Done{Done: secret},
	}))
}

// decide settles the one pending approval of a workflow.
func (r *rig) decide(id string, decision pb.Decision) {
	pending := must(r.operator.ListApprovals(r.Context(), &pb.ListApprovalsRequest{WorkflowId: id})).GetApprovals()
	must(r.operator.DecideApproval(r.Context(), &pb.DecideApprovalRequest{
		ApprovalId: pending[len(pending)-1].GetApprovalId(), Decision: decision, Reason: marker, DecidedBy: marker,
	}))
}

func (r *rig) fetch() string {
	starts := scrapeURL.FindAllStringSubmatch(r.log.String(), -1)
	address := starts[len(starts)-1][1]
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://127.0.0.1" + address[strings.LastIndexByte(address, ':'):] + "/metrics")
	if err != nil {
		r.Fatal(err)
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

// page returns the metrics, once the workflows have been counted.
func (r *rig) page() (page string) {
	poll.Until(r, "the workflows are counted", func() bool {
		page = r.fetch()
		return strings.Contains(page, "\nstepkeep_uncertain_steps ")
	})
	r.isClean("a metric", page)
	return page
}

// scrape returns the value of each series, whose name has lost its prefix.
func (r *rig) scrape() map[string]float64 {
	values := map[string]float64{}
	for line := range strings.Lines(r.page()) {
		if line, ok := strings.CutPrefix(strings.TrimSpace(line), "stepkeep_"); ok {
			series, value, _ := strings.Cut(line, " ")
			values[series] = must(strconv.ParseFloat(value, 64))
		}
	}
	return values
}

func (r *rig) hasMetrics(want map[string]float64) {
	r.Helper()
	got := r.scrape()
	for series, value := range want {
		if is, ok := got[series]; !ok || is != value {
			r.Errorf("%s is %v (served: %v), want %v", series, is, ok, value)
		}
	}
}

type logBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

// A collector decodes OTLP on loopback.
type collector struct {
	*httptest.Server
	// answer, if set, sees each request first, and returns whether it has answered it.
	answer func(http.ResponseWriter, *http.Request) bool

	mu       sync.Mutex
	requests []*collectorpb.ExportTraceServiceRequest
}

func newCollector(t *testing.T) *collector {
	c := &collector{}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil || c.answer != nil && c.answer(w, req) {
			return
		}
		request := &collectorpb.ExportTraceServiceRequest{}
		if err := proto.Unmarshal(body, request); err != nil || req.Method != http.MethodPost ||
			!strings.HasSuffix(req.URL.Path, "/v1/traces") || req.Header.Get("Content-Type") != "application/x-protobuf" {
			t.Errorf("%s %s is not OTLP: %v", req.Method, req.URL, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.requests = append(c.requests, request)
	}))
	t.Cleanup(c.Close)
	return c
}

func (c *collector) taken() []*collectorpb.ExportTraceServiceRequest {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests
}

func (c *collector) spans() (spans []*tracepb.Span) {
	for _, request := range c.taken() {
		spans = append(spans, request.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()...)
	}
	return spans
}
