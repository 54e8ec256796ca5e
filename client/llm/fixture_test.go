package llm_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/client/llm"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

var (
	vectors = modeltest.Load("testdata/vectors.json")
	chat    = vectors.Replies["chat"]
	stream  = vectors.Replies["chat stream"]
	durable = &http.Client{Transport: &llm.Transport{}}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func workflow(t *testing.T) modeltest.Workflow { return on(t, sidecartest.Start(t)) }

func on(t *testing.T, s *sidecartest.Sidecar) modeltest.Workflow {
	return modeltest.Workflow{T: t, Client: s.Client(), Operator: s.Operator()}
}

func request(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return req
}

// An answer is all that a caller sees of a response.
type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func do(c *http.Client, req *http.Request) answer {
	resp, err := c.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

func post(ctx context.Context, url string) answer {
	return do(durable, request(ctx, "POST", url, "{}"))
}

// begin makes a call, and returns its body once the given events have arrived.
func begin(ctx context.Context, t *testing.T, url string, events ...string) io.ReadCloser {
	t.Helper()
	resp, err := durable.Do(request(ctx, "POST", url, "{}"))
	if err != nil {
		t.Fatal(err)
	}
	wantNext(t, resp.Body, events...)
	return resp.Body
}

func wantNext(t *testing.T, body io.Reader, events ...string) {
	t.Helper()
	got := make([]byte, len(join(events)))
	_, err := io.ReadFull(body, got)
	want(t, "the error", err, nil)
	want(t, "the events", string(got), join(events))
}

func join(events []string) string { return strings.Join(events, "") }

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
