package llm_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/canonical"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestCallsSpendAsInEverySDK(t *testing.T) {
	s := sidecartest.Start(t)
	for _, v := range vectors.Costs {
		t.Run(v.Name, func(t *testing.T) {
			var script []http.Handler
			for _, call := range v.Calls {
				if call.Refusal != nil {
					script = append(script, call.Refusal)
				}
				script = append(script, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					body, _ := io.ReadAll(req.Body)
					got, _ := canonical.JSON(body)
					wanted, _ := canonical.JSON([]byte(cmp.Or(call.Sent, call.Body)))
					want(t, "the request", string(got), string(wanted))
					call.Reply.ServeHTTP(w, req)
				}))
			}
			w, url := on(t, s), modeltest.Serve(t, script...)
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) {
					for _, call := range v.Calls {
						got := do(durable, request(ctx, call.Method, url+call.URL, call.Body))
						want(t, "the body", got.body, cmp.Or(call.Seen, join(call.Reply.Events)))
					}
				})
			}
			status, _ := w.Operator.GetWorkflow(t.Context(), &pb.GetWorkflowRequest{WorkflowId: t.Name()})
			want(t, "what it spent", fmt.Sprint(status.GetWorkflow().GetSpent()), fmt.Sprint(v.Spent))
		})
	}
}

func TestBudgetParksAfterACallThatItCannotCount(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, vectors.Replies["lines of JSON"])
	err := w.Execute(func(ctx context.Context) error {
		for range 10 {
			do(durable, request(ctx, "POST", url, `{"model":"m","prompt":"a"}`))
		}
		return nil
	}, client.Budget("tokens", 1500))
	want(t, "whether it parked", errors.Is(err, client.ErrParked), true)
}

func TestCallThatGetsNoReplySpendsAnEstimate(t *testing.T) {
	s := sidecartest.Start(t)
	hangUp := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for _, v := range vectors.Unanswered {
		t.Run(v.Name, func(t *testing.T) {
			w, url := on(t, s), modeltest.Serve(t, hangUp)
			body := strings.Replace(v.Body, "FILE", strings.Repeat("QUJD", 50_000), 1)
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) { do(durable, request(ctx, "POST", url+v.URL, body)) })
			}
			w.Want(v.Tokens, "llm llm_connection")
		})
	}
}

func TestCallThatIsCutOffSpendsAnEstimateAndStaysCutOff(t *testing.T) {
	v, asked := vectors.Unanswered[0], make(chan struct{})
	w, url := workflow(t), modeltest.Serve(t, silence(asked))
	err := w.Execute(func(ctx context.Context) error {
		soon, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			<-asked
			cancel()
		}()
		do(durable, request(soon, "POST", url+v.URL, v.Body))
		return post(ctx, url).err
	}, client.Budget("tokens", 100))
	want(t, "whether it parked", errors.Is(err, client.ErrParked), true)
	w.Want(v.Tokens, "llm canceled")
}

func TestRefusedConnectionSpendsNothing(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	w, v := workflow(t), vectors.Unanswered[0]
	want(t, "the error", w.Execute(func(ctx context.Context) error {
		for range 2 {
			do(durable, request(ctx, "POST", closed.URL+v.URL, v.Body))
		}
		return nil
	}, client.Budget("tokens", 1)), nil)
	w.Want(0, "llm llm_connection", "llm#2 llm_connection")
}

func TestBackgroundReplyHoldsBackPromptsButNotPolls(t *testing.T) {
	create := vectors.Costs[0].Calls[0]
	w, url := workflow(t), modeltest.Serve(t, create.Reply, create.Reply)
	err := w.Execute(func(ctx context.Context) error {
		do(durable, request(ctx, "POST", url+create.URL, create.Body))
		want(t, "the poll", do(durable, request(ctx, "GET", url+"/responses/r1", "")).err, nil)
		return do(durable, request(ctx, "POST", url+create.URL, create.Body)).err
	}, client.Budget("tokens", 1500))
	want(t, "whether it parked", errors.Is(err, client.ErrParked), true)
}
