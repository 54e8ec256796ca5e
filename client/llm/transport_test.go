package llm_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

// silence closes asked, and never answers.
func silence(asked chan struct{}) http.HandlerFunc {
	return func(_ http.ResponseWriter, req *http.Request) {
		close(asked)
		<-req.Context().Done()
	}
}

// An expiring context's deadline passes when the test says.
type expiring struct {
	context.Context
	late chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.late }

func (e expiring) Err() error {
	select {
	case <-e.late:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestRequestOutsideAWorkflowIsNeverSent(t *testing.T) {
	err := post(t.Context(), modeltest.Serve(t)).err
	want(t, fmt.Sprintf("whether %v says why", err), errors.Is(err, client.ErrInvalid) && strings.Contains(err.Error(), "outside any workflow"), true)
}

func TestOverlappingCallsEachGetTheirOwnStep(t *testing.T) {
	resume := make(chan struct{})
	w, url := workflow(t), modeltest.Serve(t, stream.Pausing(1, resume), chat, chat, chat)
	w.Visit(func(ctx context.Context, _ func()) {
		defer begin(ctx, t, url).Close()
		defer close(resume)
		want(t, "under the same name", post(ctx, url).err, nil)
		want(t, "in a scope", post(client.Scope(ctx, "b"), url).err, nil)
		want(t, "with a name", do(&http.Client{Transport: &llm.Transport{Step: "judge"}}, request(ctx, "POST", url, "")).err, nil)
	})
	w.Want(40, "b/llm", "judge", "llm", "llm#2")
}

func TestOnlyWhatIsAskedMustMatchOnReplay(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, chat)
	for _, host := range []string{url, modeltest.Serve(t)} {
		w.Visit(func(ctx context.Context, _ func()) {
			want(t, "the reply", do(durable, request(ctx, "POST", host+"?key="+host, "{}", "Idempotency-Key", host)).body, chat.Events[0])
		})
	}
	err := w.Execute(func(ctx context.Context) error {
		do(durable, request(ctx, "POST", url, `{"other": 1}`))
		return nil
	})
	want(t, "whether another body is a mismatch", errors.Is(err, client.ErrMismatch), true)
}

func TestReplaySkipsOnlyADelayThatTheLibraryWaitsFor(t *testing.T) {
	s := sidecartest.Start(t)
	for _, v := range vectors.Delays {
		t.Run(v.Agent+" "+v.RetryAfter, func(t *testing.T) {
			w, url := on(t, s), modeltest.Serve(t, modeltest.Reply{Status: 429, Headers: map[string]string{"retry-after": v.RetryAfter}})
			for _, skipped := range []bool{false, slices.Contains(v.SkippedIn, "go")} {
				w.Visit(func(ctx context.Context, _ func()) {
					got := do(durable, request(ctx, "POST", url, "{}", "User-Agent", v.Agent)).header
					want(t, "the advice to retry", got.Get("X-Should-Retry"), "")
					want(t, "whether the delay stands", got.Get("Retry-After") == v.RetryAfter, !skipped)
					want(t, "whether it is skipped", got.Get("Retry-After-Ms") == "1", skipped)
				})
			}
		})
	}
}

func TestBrokenConnectionsAndDeadlinesReplayAsTheSameErrors(t *testing.T) {
	half := chat
	half.Breaks = true
	clipped := modeltest.Reply{Status: 200, Headers: chat.Headers, Events: []string{`{"id"`}}
	late := make(chan struct{})
	w, url := workflow(t), modeltest.Serve(t, half, clipped, silence(late))
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			for range 2 {
				got := post(ctx, url)
				failed, _ := errors.AsType[*client.StepError](got.err)
				want(t, "whether the step's error is all there is", failed != nil && got.status == 0, true)
			}
			want(t, "whether it timed out", errors.Is(post(expiring{ctx, late}, url).err, context.DeadlineExceeded), true)
			late = nil
		})
	}
	w.Want(0, "llm llm_connection", "llm#2 llm_connection", "llm#3 timeout")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestDeadlineOfTheWholeExecutionIsNoOutcome(t *testing.T) {
	late := make(chan struct{})
	w, url := workflow(t), modeltest.Serve(t, silence(late))
	_, err := client.Execute(expiring{t.Context(), late}, w.Client, t.Name(), func(ctx context.Context) (bool, error) { return true, post(ctx, url).err })
	want(t, "whether it timed out", errors.Is(err, context.DeadlineExceeded), true)
	w.Want(0)
}

func TestCallThatLosesARaceHasNoOutcomeAndIsNotMadeAgain(t *testing.T) {
	asked := make(chan struct{})
	w, slow, fast := workflow(t), modeltest.Serve(t, silence(asked)), modeltest.Serve(t, stream)
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			winner, _, err := client.Race(ctx, "race",
				func(ctx context.Context) (bool, error) { return true, post(ctx, slow).err },
				func(ctx context.Context) (bool, error) {
					<-asked
					return true, post(ctx, fast).err
				})
			want(t, "the error", err, nil)
			want(t, "the winner", winner, 1)
		})
	}
	w.Want(10, "race", "race/1/llm")
}

func TestLibraryRetriesInARetriedStepShiftNoCall(t *testing.T) {
	limited := vectors.Replies["rate limit"]
	w, url := workflow(t), modeltest.Serve(t, limited, limited, chat, chat, chat)
	attempts := 0
	for range 2 { // The third attempt is shut down, so the fourth finds the tries on record.
		w.Visit(func(ctx context.Context, shutDown func()) {
			_ = client.Do(ctx, "turn", func(ctx context.Context) error {
				attempts++
				for _, prompt := range []string{`"first"`, `"second"`, `"third"`}[:min(attempts, 3)] {
					for do(durable, request(ctx, "POST", url, prompt)).status == limited.Status {
						want(t, "the attempt that sees a failure", attempts, 1)
					}
				}
				if attempts == 3 {
					shutDown()
				}
				if attempts < 4 {
					return errors.New("a tool failed")
				}
				return nil
			}, client.Retry(client.RetryPolicy{InitialDelay: 1, MaxAttempts: 5}))
		})
	}
	w.Want(30, "turn", "turn/llm llm_reply", "turn/llm#2 llm_reply", "turn/llm#3", "turn/llm#4", "turn/llm#5")
}

func TestTokensReachTheBudgetButNotThoseOfAGet(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, chat, chat, stream)
	err := w.Execute(func(ctx context.Context) error {
		do(durable, request(ctx, "GET", url, ""))
		for range 3 {
			post(ctx, url)
		}
		return nil
	}, client.Budget("tokens", 15))
	want(t, "whether it parked", errors.Is(err, client.ErrParked), true)
	w.Want(20, "llm", "llm#2", "llm#3")
}

func TestCompressedRepliesAreRecordedPlain(t *testing.T) {
	for name, v := range map[string]modeltest.Reply{"whole": chat, "streamed": stream} {
		t.Run(name, func(t *testing.T) {
			w, url := workflow(t), modeltest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				want(t, "the encodings asked for", req.Header.Get("Accept-Encoding"), "gzip")
				w.Header().Set("Content-Type", v.Headers["content-type"])
				w.Header().Set("Content-Encoding", "gzip")
				z := gzip.NewWriter(w)
				defer z.Close()
				_, _ = io.WriteString(z, join(v.Events))
			}))
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) {
					got := do(durable, request(ctx, "POST", url, "{}", "Accept-Encoding", "br, gzip"))
					want(t, "the body", got.header.Get("Content-Encoding")+got.body, join(v.Events))
				})
			}
			w.Want(10, "llm")
		})
	}
}
