package libraries

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

var (
	replies = modeltest.Load("../testdata/vectors.json").Replies
	limited = replies["rate limit"]
)

func TestMain(m *testing.M) {
	if url := os.Getenv("DOOMED_AGENT_MODEL"); url != "" {
		c, _ := client.Dial("")
		_, err := client.Execute(context.Background(), c, os.Args[1], func(ctx context.Context) (bool, error) {
			return true, agent(ctx, model{url: url, hear: func(piece string) { fmt.Print(piece) }})
		})
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func agent(ctx context.Context, m model) error {
	return errors.Join(calls["messages"](ctx, m, "first"), calls["chat stream"](ctx, m, "second"))
}

func eachCall(t *testing.T, test func(t *testing.T, w modeltest.Workflow, call string), only ...string) {
	s := sidecartest.Start(t)
	for call := range calls {
		if len(only) > 0 && !slices.Contains(only, call) {
			continue
		}
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			test(t, modeltest.Workflow{T: t, Client: s.Client(), Operator: s.Operator()}, call)
		})
	}
}

func wantAnswer(ctx context.Context, t *testing.T, call, url, prompt string) {
	t.Helper()
	if answer, err := ask(ctx, call, model{url: url}, prompt); answer != "xyz" || err != nil {
		t.Errorf("got %q and %v, want xyz", answer, err)
	}
}

func TestKilledAgentKeepsItsRetryAndRedoesOnlyItsCutStream(t *testing.T) {
	cut := replies["chat stream that ends early"]
	cut.Events = append(cut.Events, "")
	s, url := sidecartest.Start(t), modeltest.Serve(t, limited, replies["messages"], cut.Pausing(2, nil), replies["chat stream"])
	doomed := exec.CommandContext(t.Context(), os.Args[0], t.Name())
	doomed.Env, doomed.Stderr = append(os.Environ(), "DOOMED_AGENT_MODEL="+url, "STEPKEEP_ADDR="+s.Addr()), os.Stderr
	out, _ := doomed.StdoutPipe()
	if err := doomed.Start(); err != nil {
		t.Fatal(err)
	}
	heard, _ := io.ReadAll(io.LimitReader(out, 5))
	_, _ = doomed.Process.Kill(), doomed.Wait()
	if string(heard) != "xyzab" {
		t.Fatalf("the first execution heard %q, want xyzab", heard)
	}

	w := modeltest.Workflow{T: t, Client: s.Client(), Operator: s.Operator()}
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			var heard string
			if err := agent(ctx, model{url: url, hear: func(piece string) { heard += piece }}); heard != "xyzxyz" || err != nil {
				t.Errorf("got %q and %v, want xyzxyz", heard, err)
			}
		})
	}
	w.Want(38, "llm llm_reply", "llm#2", "llm#3") // with the prompt that was lost
}

func TestLibraryRetriesReplayAtOnceAndNoLaterCallShifts(t *testing.T) {
	eachCall(t, func(t *testing.T, w modeltest.Workflow, call string) {
		// The first execution shuts down in a wait that the second would not outlast.
		slow := modeltest.Reply{Status: 503, Headers: map[string]string{"retry-after": "90"}}
		url := modeltest.Serve(t, limited, slow, replies[call], replies[call])
		w.Visit(func(ctx context.Context, shutDown func()) {
			go func() {
				defer shutDown()
				poll.Holds(func() bool { return w.Failed("llm#2") || ctx.Err() != nil })
			}()
			_, _ = ask(ctx, call, model{url: url}, "first")
		})
		for range 2 {
			w.Visit(func(ctx context.Context, _ func()) {
				ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
				defer cancel()
				wantAnswer(ctx, t, call, url, "first")
				wantAnswer(ctx, t, call, url, "second")
			})
		}
		w.Want(20, "llm llm_reply", "llm#2 llm_reply", "llm#3", "llm#4")
	})
}

func TestResumeRepeatsTheLastTryOfTheCallThatFailedTheWorkflow(t *testing.T) {
	eachCall(t, func(t *testing.T, w modeltest.Workflow, call string) {
		url := modeltest.Serve(t, limited, limited, limited, replies[call])
		run := func(ctx context.Context) error {
			_, err := ask(ctx, call, model{url: url}, "first")
			return err
		}
		if err := w.Execute(run); !strings.Contains(fmt.Sprint(err), "429") {
			t.Fatalf("got %v, want the library's error", err)
		}
		if err := w.Execute(run, client.ResumeFailed()); err != nil {
			t.Fatal(err)
		}
		w.Want(10, "llm llm_reply", "llm#2 llm_reply", "llm#3")
	})
}

func TestHaltsAndMisuseReachTheCallerAsTheyAre(t *testing.T) {
	eachCall(t, func(t *testing.T, w modeltest.Workflow, call string) {
		url := modeltest.Serve(t, replies[call])
		if _, err := ask(t.Context(), call, model{url: url}, "first"); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("outside a workflow: got %v, want ErrInvalid", err)
		}
		w.Visit(func(ctx context.Context, _ func()) { wantAnswer(ctx, t, call, url, "first") })
		var seen error
		err := w.Execute(func(ctx context.Context) error {
			_, seen = ask(ctx, call, model{url: url}, "another")
			return nil
		})
		if !errors.Is(seen, client.ErrMismatch) || !errors.Is(err, client.ErrMismatch) {
			t.Errorf("the code got %v and Execute %v, want ErrMismatch for both", seen, err)
		}
	})
}

func TestACallMayOverlapAStream(t *testing.T) {
	eachCall(t, func(t *testing.T, w modeltest.Workflow, call string) {
		resume := make(chan struct{})
		url := modeltest.Serve(t, replies["chat stream"].Pausing(1, resume), replies[call])
		w.Visit(func(ctx context.Context, _ func()) {
			defer model{url: url}.openai().Chat.Completions.NewStreaming(ctx, chat("first")).Close()
			defer close(resume)
			var tries int
			_, err := ask(ctx, call, model{url: url, tries: &tries}, "second")
			if tries != 1 || err != nil {
				t.Errorf("got %v after %d tries, want a reply after one", err, tries)
			}
		})
	})
}

func TestRequestTimeoutIsRetriedOnReplayOnlyIfItFirstWas(t *testing.T) {
	eachCall(t, func(t *testing.T, w modeltest.Workflow, call string) {
		silent := http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
		script, outcomes, retried := []http.Handler{silent, replies[call]}, []string{"llm timeout", "llm#2"}, strings.HasPrefix(call, "messages")
		if retried { // Anthropic's library does, and OpenAI's does not
			script, outcomes = append(script, replies[call]), append(outcomes, "llm#3")
		}
		url := modeltest.Serve(t, script...)
		for range 2 {
			w.Visit(func(ctx context.Context, _ func()) {
				_, err := ask(ctx, call, model{url: url, timeout: 2 * time.Second}, "first")
				if retried && err != nil || !retried && !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("got %v, want a timeout only if there is no retry", err)
				}
				wantAnswer(ctx, t, call, url, "second")
			})
		}
		estimates := map[string]int{"chat": 15 + 4096, "messages": 25 + 9} // of the prompt and output that timed out
		w.Want(float64(10*(len(script)-1)+estimates[call]), outcomes...)
	}, "chat", "messages")
}

func TestLibraryThatGaveUpAtADelayDoesSoAgain(t *testing.T) {
	s := sidecartest.Start(t)
	w := modeltest.Workflow{T: t, Client: s.Client(), Operator: s.Operator()}
	url := modeltest.Serve(t, modeltest.Reply{Status: 429, Headers: map[string]string{"retry-after": "121"}})
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			if _, err := ask(ctx, "chat", model{url: url}, "first"); err == nil {
				t.Error("the call succeeded")
			}
		})
	}
	w.Want(0, "llm llm_reply")
}

func TestStreamThatIsCanceledReplaysWhatWasHeard(t *testing.T) {
	eachCall(t, func(t *testing.T, w modeltest.Workflow, call string) {
		reply := replies[call]
		url := modeltest.Serve(t, reply.Pausing(len(reply.Events)-1, nil))
		for range 2 {
			w.Visit(func(ctx context.Context, _ func()) {
				soon, cancel := context.WithCancel(ctx)
				defer cancel()
				heard := ""
				err := calls[call](soon, model{url: url, hear: func(piece string) {
					heard += piece
					if heard == "xyz" {
						cancel()
					}
				}}, "first")
				if heard != "xyz" || !errors.Is(err, context.Canceled) {
					t.Errorf("got %q and %v, want xyz and a cancellation", heard, err)
				}
			})
		}
	}, "chat stream", "responses stream", "messages stream")
}
