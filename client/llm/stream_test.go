package llm_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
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

func TestLongStreamReplaysWholeAndALongFailureKeepsItsEnds(t *testing.T) {
	long, failing := stream, vectors.Replies["chat stream with an error"]
	many := slices.Repeat(stream.Events[:1], 2000)
	long.Events, failing.Events = slices.Concat(many, stream.Events), slices.Concat(many, failing.Events[1:])
	w, url := workflow(t), modeltest.Serve(t, long, failing)
	for _, live := range []bool{true, false} {
		w.Visit(func(ctx context.Context, _ func()) {
			want(t, "whether the reply is whole", post(ctx, url).body == join(long.Events), true)
			got := post(ctx, url).body
			want(t, "whether the failure is whole", got == join(failing.Events), live)
			want(t, "whether it has its ends", strings.HasPrefix(got, many[0]) && strings.HasSuffix(got, join(failing.Events[1999:])), true)
		})
	}
}
