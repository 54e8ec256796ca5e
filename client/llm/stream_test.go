package llm_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/internal/deadline"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestEventsArriveAsSentAndTheLastOnlyOnceRecorded(t *testing.T) {
	s := sidecartest.Start(t)
	for name, lag := range map[string]int{"chat stream": 0, "responses stream": 0, "messages stream": 0, "other stream": 1} {
		t.Run(name, func(t *testing.T) {
			v, resume := vectors.Replies[name], make(chan struct{})
			sent := len(v.Events) - 1
			w, url := on(t, s), modeltest.Serve(t, v.Pausing(sent, resume))
			w.Visit(func(ctx context.Context, _ func()) {
				body := begin(ctx, t, url, v.Events[:sent-lag]...)
				defer body.Close()
				w.Want(0)
				close(resume)
				wantNext(t, body, v.Events[sent-lag][:1])
				w.Want(v.Tokens, "llm")
			})
		})
	}
}

func TestLastEventNeverArrivesIfItCannotBeRecorded(t *testing.T) {
	resume := make(chan struct{})
	v := stream
	v.Events = slices.Delete(slices.Clone(v.Events), 2, 3) // no usage, so that recording is all that is left
	s, url := sidecartest.Start(t), modeltest.Serve(t, v.Pausing(2, resume))
	w := on(t, s)
	w.Client, _ = client.Dial(s.Addr())
	err := w.Execute(func(ctx context.Context) error {
		body := begin(context.WithoutCancel(ctx), t, url, v.Events[:2]...)
		defer body.Close()
		want(t, "closing", w.Client.Close(), nil)
		close(resume)
		rest, err := io.ReadAll(body)
		want(t, "the rest", string(rest), "")
		want(t, "whether the stream has the halt", errors.Is(err, client.ErrClosed), true)
		return nil
	})
	want(t, "whether Execute has the halt", errors.Is(err, client.ErrClosed), true)
}

func TestShutdownInAStreamStoresNothingAndSpendsNoRetry(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, stream.Pausing(1, nil), stream.Pausing(1, nil), stream)
	twice := client.Retry(client.RetryPolicy{MaxAttempts: 2})
	for range 2 {
		w.Visit(func(ctx context.Context, shutDown func()) {
			err := client.Do(ctx, "turn", func(ctx context.Context) error {
				body := begin(ctx, t, url, stream.Events[0])
				defer body.Close()
				shutDown()
				_, err := io.ReadAll(body)
				return err
			}, twice)
			want(t, "whether it was interrupted", errors.Is(err, context.Canceled), true)
		})
		w.Want(0)
	}
	want(t, "the error", w.Execute(func(ctx context.Context) error {
		return client.Do(ctx, "turn", func(ctx context.Context) error { return post(ctx, url).err }, twice)
	}), nil)
	w.Want(10, "turn/llm", "turn")
}

func TestRetryOfAStepReplacesItsCutStream(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, vectors.Replies["chat stream that ends early"], stream)
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			got, err := client.Run(ctx, "turn", func(ctx context.Context) (string, error) {
				got := post(ctx, url)
				return got.body, got.err
			}, client.Retry(client.RetryPolicy{InitialDelay: 1}))
			want(t, "the error", err, nil)
			want(t, "the reply", got, join(stream.Events))
		})
	}
}

func TestStreamThatIsClosedEarlyIsRecordedWholeBeforeTheNextCall(t *testing.T) {
	resume := make(chan struct{})
	w, url := workflow(t), modeltest.Serve(t, stream.Pausing(1, resume), chat)
	w.Visit(func(ctx context.Context, _ func()) {
		body := begin(ctx, t, url, stream.Events[0])
		go close(resume)
		want(t, "closing", body.Close(), nil)
		want(t, "the next call", post(ctx, url).err, nil)
	})
	w.Visit(func(ctx context.Context, _ func()) { want(t, "the replay", post(ctx, url).body, join(stream.Events)) })
	w.Want(20, "llm", "llm#2")
}

func TestStreamThatNobodyReadsDoesNotHoldUpTheWorkflow(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, stream)
	want(t, "the error", w.Execute(func(ctx context.Context) error {
		begin(ctx, t, url)
		return nil
	}), nil)
	w.Want(10, "llm")
}

func TestLongRepliesReplayAsTheCallerSawThem(t *testing.T) {
	s := sidecartest.Start(t)
	for _, long := range vectors.Long {
		t.Run(long.Reply, func(t *testing.T) {
			v := vectors.Replies[long.Reply]
			v.Events = slices.Clone(v.Events)
			v.Events[long.Event] = strings.Replace(v.Events[long.Event], long.After, long.After+strings.Repeat(" ", long.Spaces), 1)
			w, url := on(t, s), modeltest.Serve(t, v)
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) {
					got := post(ctx, url)
					want(t, "whether the body is whole", got.body == join(v.Events[:v.Seen]), true)
					want(t, "whether an error follows", got.err != nil, v.Code == "llm_connection")
				}, client.Budget("tokens", 5))
			}
			failed := w.Step("llm").GetError()
			want(t, "the code", failed.GetCode(), v.Code)
			want(t, "whether the message has the reason", strings.Contains(failed.GetMessage(), long.Reason), true)
		})
	}
}

func TestSecondCallDoesNotWaitForAnOpenStream(t *testing.T) {
	resume := make(chan struct{})
	w, url := workflow(t), modeltest.Serve(t, stream.Pausing(1, resume), chat)
	w.Visit(func(ctx context.Context, _ func()) {
		long := begin(ctx, t, url, stream.Events[0])
		defer long.Close()
		want(t, "the second reply", post(ctx, url+"/meanwhile").body, chat.Events[0])
		close(resume)
	})
	w.Want(20, "llm", "llm#2")
}

func TestStreamThatIsCutOffReplaysWhatTheCallerRead(t *testing.T) {
	s := sidecartest.Start(t)
	for name, padding := range map[string]string{"short": "", "long": strings.Repeat(" ", 100_000), "markup": strings.Repeat("<", 15_000)} {
		t.Run(name, func(t *testing.T) {
			v := stream
			v.Events = slices.Clone(v.Events)
			v.Events[0] = strings.Replace(v.Events[0], `"x"`, `"x`+padding+`"`, 1)
			w, url := on(t, s), modeltest.Serve(t, v.Pausing(2, nil))
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) {
					soon, cancel := context.WithCancel(ctx)
					defer cancel()
					body := begin(soon, t, url, v.Events[0])
					cancel()
					want(t, "closing", body.Close(), nil)
					rest, err := io.ReadAll(body)
					want(t, "the rest", string(rest), "")
					want(t, "whether it was canceled", errors.Is(err, context.Canceled), true)
				})
			}
		})
	}
}

func TestDeadlineOfAStreamPassesAgainAfterItsEvents(t *testing.T) {
	w, url := workflow(t), modeltest.Serve(t, stream.Pausing(1, nil))
	for execution := range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			soon, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			body := begin(soon, t, url, stream.Events[0])
			defer body.Close()
			want(t, "the context before", soon.Err(), nil)
			if execution == 0 {
				deadline.Expire(soon)
			}
			_, err := io.ReadAll(body)
			want(t, "whether it timed out", errors.Is(err, context.DeadlineExceeded), true)
			want(t, "the context after", soon.Err(), context.DeadlineExceeded)
		})
	}
}
