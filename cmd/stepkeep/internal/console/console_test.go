package console

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start returns a console, and the sidecar behind it with the workflow "job".
func start(t *testing.T) (http.Handler, *sidecartest.Sidecar) {
	t.Helper()
	s := sidecartest.Start(t)
	if err := s.Client().Start(t.Context(), "work", "job", nil); err != nil {
		t.Fatal(err)
	}
	readBlob := func(ctx context.Context, workflowID string, ref *pb.BlobRef) ([]byte, error) {
		return blob.Read(ctx, pb.NewAgentServiceClient(s.Client().Conn()), workflowID, ref)
	}
	return New(Config{Operator: s.Operator(), ReadBlob: readBlob, Explain: func(err error) error { return err }, LaunchToken: "secret"}), s
}

// post makes a call as the page would, unless change alters it.
func post(h http.Handler, method, body string, change func(*http.Request)) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "http://127.0.0.1:7421/api/"+method, strings.NewReader(body))
	r.Header.Set("Origin", "http://127.0.0.1:7421")
	r.Header.Set("Authorization", "Bearer secret")
	if change != nil {
		change(r)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestOnlyItsOwnPageCanMakeAChange(t *testing.T) {
	h, s := start(t)
	cancel := func(change func(*http.Request)) (status int, canceled bool) {
		status = post(h, "CancelWorkflow", `{"workflow_id": "job"}`, change).Code
		got, err := s.Operator().GetWorkflow(t.Context(), &pb.GetWorkflowRequest{WorkflowId: "job"})
		if err != nil {
			t.Fatal(err)
		}
		return status, got.GetWorkflow().GetState() == pb.WorkflowState_WORKFLOW_STATE_CANCELED
	}
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	host := func(host string) func(*http.Request) {
		return func(r *http.Request) { r.Host = host; r.Header.Set("Origin", "http://"+host) }
	}
	for name, c := range map[string]struct {
		change func(*http.Request)
		want   int
	}{
		"no token":            {header("Authorization", ""), http.StatusUnauthorized},
		"another token":       {header("Authorization", "Bearer secre"), http.StatusUnauthorized},
		"no origin":           {header("Origin", ""), http.StatusForbidden},
		"a sandboxed origin":  {header("Origin", "null"), http.StatusForbidden},
		"another site":        {header("Origin", "https://site.example"), http.StatusForbidden},
		"another port":        {header("Origin", "http://127.0.0.1:8080"), http.StatusForbidden},
		"a rebound name":      {host("site.example:7421"), http.StatusForbidden},
		"a name that is like": {host("localhost.site.example:7421"), http.StatusForbidden},
		"a link":              {func(r *http.Request) { r.Method = http.MethodGet }, http.StatusNotFound},
		"a preflight":         {func(r *http.Request) { r.Method = http.MethodOptions }, http.StatusMethodNotAllowed},
	} {
		if status, canceled := cancel(c.change); status != c.want || canceled {
			t.Fatalf("%s: status %d and canceled %v, want %d and no change", name, status, canceled, c.want)
		}
	}
	if status, canceled := cancel(host("localhost:9000")); status != http.StatusOK || !canceled {
		t.Errorf("the page through a tunnel: status %d and canceled %v", status, canceled)
	}
}

func TestCallsOutsideTheTableAndMalformedOnesAreRefused(t *testing.T) {
	h, _ := start(t)
	for _, c := range []struct {
		method, body string
		want         int
	}{
		{"DeleteWorkflow", `{"workflow_id": "job"}`, http.StatusMethodNotAllowed},
		{"OpenWorkflow", `{"workflow_id": "job"}`, http.StatusMethodNotAllowed},
		{"GetWorkflow", `{"workflow": "job"}`, http.StatusBadRequest},
		{"GetWorkflow", `{"workflow_id": "none"}`, http.StatusNotFound},
		{"WatchWorkflow", `{"workflow_id": "job"}`, http.StatusBadRequest},
		{"GetWorkflow", strings.Repeat(" ", maxRequest+1), http.StatusRequestEntityTooLarge},
	} {
		if got := post(h, c.method, c.body, nil); got.Code != c.want {
			t.Errorf("%s %.30s: status %d, want %d: %s", c.method, c.body, got.Code, c.want, got.Body)
		}
	}
}

func TestWindowOfALiveWorkflowDoesNotWaitForMore(t *testing.T) {
	h, _ := start(t)
	for from, want := range map[string]int{"1": 1, "50": 0} {
		var entries []struct{ Text string }
		got := post(h, "WatchWorkflow", `{"workflow_id": "job", "from_sequence": `+from+`}`, nil)
		if err := json.Unmarshal(got.Body.Bytes(), &entries); err != nil || len(entries) != want {
			t.Errorf("from %s: got %s (%v), want %d events", from, got.Body, err, want)
		}
	}
}

func TestLargeValueDownloadsWhole(t *testing.T) {
	h, s := start(t)
	input := bytes.Repeat([]byte("<large>"), 500_000)
	if err := s.Client().Start(t.Context(), "work", "large", input); err != nil {
		t.Fatal(err)
	}
	var workflow struct {
		Input struct{ Blob json.RawMessage }
	}
	if err := json.Unmarshal(post(h, "GetWorkflow", `{"workflow_id": "large"}`, nil).Body.Bytes(), &workflow); err != nil {
		t.Fatal(err)
	}
	got := post(h, "ReadBlob", `{"workflow_id": "large", "blob": `+string(workflow.Input.Blob)+`}`, nil)
	if kind := got.Header().Get("Content-Type"); !bytes.Equal(got.Body.Bytes(), input) || kind != "application/octet-stream" {
		t.Errorf("got %d bytes of %s: %.100s", got.Body.Len(), kind, got.Body)
	}
}

func TestPageCannotBeFramedAndHoldsNoToken(t *testing.T) {
	h, _ := start(t)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://[::1]:7421/", nil))
	if w.Code != http.StatusOK || strings.Contains(w.Body.String(), "secret") {
		t.Errorf("status %d: %s", w.Code, w.Body)
	}
	policy := w.Header().Get("Content-Security-Policy")
	isStrict := strings.Contains(policy, "frame-ancestors 'none'") && strings.Contains(policy, "default-src 'none'")
	if !isStrict || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
}
