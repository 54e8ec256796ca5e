package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// receives checks that the next signal named "go" is want.
func receives[T any](ctx context.Context, t *testing.T, want T) error {
	t.Helper()
	got, err := client.Receive[T](ctx, "go", 0)
	if err == nil {
		equal(t, "the signal", got, want)
	}
	return err
}

func TestDeadlinesCountFromTheFirstRunThroughARestartOfEverything(t *testing.T) {
	steps := []string{"nap", "go", "ask"}
	for name, downPast := range map[string]bool{"back before the deadline": false, "down past it": true} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			workflow := func(ctx context.Context) error {
				return together(
					func() error { return client.Sleep(ctx, "nap", 10*time.Hour) },
					func() error { return unless(client.ErrTimeout, errOf(client.Receive[int](ctx, "go", 10*time.Hour))) },
					func() error {
						return unless(client.ErrExpired, errOf(client.RequestApproval(ctx, "ask", 1, client.ExpiresIn(10*time.Hour))))
					})
			}
			f.dieWaiting(workflow, steps...)
			f.wantState(waiting)
			equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
			f.Skip(6 * time.Hour)
			if downPast {
				f.Skip(day)
			}
			f.Restart()
			wait := f.launch(workflow)
			if !downPast {
				poll.Until(t, "it is resumed", func() bool { return f.workflow().GetExecutions() == 2 })
				f.Skip(4*time.Hour - time.Minute)
				f.AwaitWaiting(id, steps...)
				f.Skip(time.Minute)
			}
			must(t, wait())
			fired := slices.DeleteFunc(f.events(), func(e *pb.Event) bool { return e.GetChange().GetStepFinished() == nil })
			equal(t, "the count of outcomes", len(fired), 3)
		})
	}
}

// unless returns nil if err matches want, and otherwise an error.
func unless(want, err error) error {
	if errors.Is(err, want) {
		return nil
	}
	return errors.Join(fmt.Errorf("want %q", want.Error()), err)
}

func TestWaitsWithNoTimeLeftEndAtOnce(t *testing.T) {
	f := start(t)
	f.twice(func(ctx context.Context) {
		ok(t, client.Sleep(ctx, "none", 0))
		ok(t, client.Sleep(ctx, "past", -time.Hour))
		wantIs(t, errOf(client.Receive[int](ctx, "go", -time.Hour)), client.ErrTimeout, `"go"`)
	})
}

func TestWaitsRefuseMisuse(t *testing.T) {
	f := start(t)
	wantIs(t, client.Sleep(t.Context(), "nap", 0), client.ErrInvalid, "outside any workflow")
	wantIs(t, f.Client().Signal(t.Context(), id, "go", 1), client.ErrNotFound)
	must(t, f.execute(func(ctx context.Context) error {
		wantIs(t, client.Sleep(ctx, "nap", 101*365*day), client.ErrInvalid, "sleep")
		wantIs(t, errOf(client.Receive[hidden](ctx, "go", 0)), client.ErrInvalid, "unexported")
		wantIs(t, errOf(client.Receive[int](ctx, strings.Repeat("n", 257), 0)), client.ErrInvalid, "256")
		wantIs(t, f.Client().Signal(ctx, id, "", 1), client.ErrInvalid, "signal")
		wantIs(t, f.Client().Signal(ctx, id, "go", make(chan int)), client.ErrInvalid, `signal "go"`)
		wantIs(t, f.Client().Signal(ctx, id, "go", 1, client.DedupID("\xff")), client.ErrInvalid, "DedupID")
		return nil
	}))
	wantSays(t, f.Client().Signal(t.Context(), id, "go", 1), "completed", "never be received")
}

func TestSignalsQueueInOrderWithNoAgentAndThroughARestart(t *testing.T) {
	f := start(t)
	f.partly(func(context.Context) {})
	for n := range 3 {
		f.Signal(id, "other", -1)
		f.Signal(id, "go", n)
	}
	f.Restart()
	f.twice(func(ctx context.Context) {
		for n := range 3 {
			ok(t, receives(ctx, t, n))
		}
	})
	equal(t, "the count of queued signals", f.workflow().GetQueuedSignals(), 3)
}

func TestASignalAfterATimeoutGoesToTheNextWaitEvenIfTheAgentDies(t *testing.T) {
	f := start(t)
	workflow := func(ctx context.Context) error {
		wantIs(t, errOf(client.Receive[string](ctx, "go", time.Millisecond)), client.ErrTimeout)
		return receives(ctx, t, "payload")
	}
	var c *client.Client
	died := make(chan struct{})
	die := sync.OnceFunc(func() { close(died) })
	c = f.dial(wire{reply: func(r *pb.Reply) bool {
		taken := r.GetBeginStep().GetRecorded().GetResult() != nil
		if taken {
			die()
		}
		return taken
	}}.option())
	wait := background(func() error { return execute(t.Context(), c, workflow) })
	f.AwaitWaiting(id, "go#2")
	f.Signal(id, "go", "payload")
	<-died
	_ = c.Close()
	wantIs(t, wait(), client.ErrClosed)
	must(t, f.execute(workflow))
}

func TestASignalIsDeliveredOncePerDedupIDAndOnceIfResent(t *testing.T) {
	f := start(t)
	f.partly(func(context.Context) {})
	var replies counter
	c := f.dial(wire{reply: first(&replies, func(r *pb.Reply) bool { return r.GetSignalWorkflow() != nil })}.option())
	must(t, c.Signal(t.Context(), id, "go", 1))
	must(t, c.Signal(t.Context(), id, "go", 2, client.DedupID("a")))
	f.Restart()
	must(t, c.Signal(t.Context(), id, "go", 3, client.DedupID("a")))
	must(t, c.Signal(t.Context(), id, "other", 4, client.DedupID("a")))
	equal(t, "the count of queued signals", f.workflow().GetQueuedSignals(), 3)
	must(t, f.execute(func(ctx context.Context) error { return errors.Join(receives(ctx, t, 1), receives(ctx, t, 2)) }))
}

func TestACanceledReceiveStealsNothing(t *testing.T) {
	f := start(t)
	const signals = 60
	wait := f.launch(func(ctx context.Context) error {
		for try, next := 0, 0; next < signals; try++ {
			brief, cancel := context.WithTimeout(ctx, time.Duration(try%40)*100*time.Microsecond)
			err := receives(brief, t, next)
			cancel()
			if err == nil {
				next++
			} else if !errors.Is(err, context.DeadlineExceeded) || t.Failed() {
				return err
			}
		}
		return nil
	})
	for n := range signals {
		f.Signal(id, "go", n)
	}
	must(t, wait())
}

func TestACanceledReceiveStopsWaiting(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		brief, cancel := context.WithCancel(ctx)
		wait := background(func() error { return receives(brief, t, 0) })
		f.AwaitWaiting(id, "go")
		cancel()
		wantIs(t, wait(), context.Canceled)
		f.Signal(id, "go", 7)
		equal(t, "the count of queued signals", f.workflow().GetQueuedSignals(), 1)
		return receives(ctx, t, 7)
	}))
}

// large is too big for the shared stream.
var large = noise(1<<20 + 1)

func TestAReceiveThatIsCanceledAsItFetchesALargeSignalStillReturnsIt(t *testing.T) {
	f := start(t)
	f.partly(func(context.Context) {})
	f.Signal(id, "go", large)
	var cancel atomic.Pointer[context.CancelFunc]
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetBeginStep().GetRecorded().GetResult().GetBlob() != nil {
			(*cancel.Load())()
		}
		return false
	}}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		cancel.Store(&stop)
		got, err := client.Receive[[]byte](ctx, "go", 0)
		equal(t, "whether it was canceled and got the signal", ctx.Err() != nil && bytes.Equal(got, large), true)
		return err
	}))
}

func TestASignalMayHaveMoreFieldsButNotOnlyOthers(t *testing.T) {
	type reply struct{ Approved bool }
	f := start(t)
	f.partly(func(context.Context) {})
	for _, document := range []string{`{"Approved":true,"by":"ann"}`, `{"Approved":false,"by":"bob"}`, `"anything"`, `{"aproved":true}`} {
		f.Signal(id, "go", json.RawMessage(document))
	}
	wantIs(t, f.execute(func(ctx context.Context) error {
		ok(t, errors.Join(receives(ctx, t, reply{true}), receives(ctx, t, reply{false}), receives(ctx, t, struct{}{})))
		return receives(ctx, t, reply{})
	}), client.ErrMismatch, `"go#4"`, "aproved")
}

func TestACancelOrAPauseReachesAWaitingWorkflow(t *testing.T) {
	f := start(t)
	workflow := func(ctx context.Context) error { return client.Sleep(ctx, "nap", day) }
	wait := f.launch(workflow)
	f.AwaitWaiting(id)
	f.pause()
	wantIs(t, wait(), client.ErrParked)
	must(t, f.resume())
	wait = f.launch(workflow)
	poll.Until(t, "it is resumed", func() bool { return f.workflow().GetExecutions() == 2 })
	f.cancel("no need")
	wantIs(t, wait(), client.ErrCanceled)
}
