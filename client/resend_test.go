package client_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

var kinds = map[string][]client.StepOption{"plain": nil, "guarded": {client.AtMostOnce()}}

func TestALostMessageIsSentAgainAndTheBodyRunsOnce(t *testing.T) {
	call := func(matches func(*pb.Call) bool) func(*counter) wire {
		return func(seen *counter) wire { return wire{call: first(seen, matches)} }
	}
	reply := func(matches func(*pb.Reply) bool) func(*counter) wire {
		return func(seen *counter) wire { return wire{reply: first(seen, matches)} }
	}
	for lost, losing := range map[string]func(*counter) wire{
		"open request":   call(func(c *pb.Call) bool { return c.GetOpenWorkflow() != nil }),
		"open reply":     reply(func(r *pb.Reply) bool { return r.GetOpenWorkflow() != nil }),
		"begin request":  call(func(c *pb.Call) bool { return c.GetBeginStep() != nil }),
		"begin reply":    reply(func(r *pb.Reply) bool { return r.GetBeginStep() != nil }),
		"finish request": call(func(c *pb.Call) bool { return c.GetFinishStep() != nil }),
		"finish reply":   reply(func(r *pb.Reply) bool { return r.GetFinishStep() != nil }),
		"close request":  call(func(c *pb.Call) bool { return c.GetCloseWorkflow() != nil }),
		"close reply":    reply(func(r *pb.Reply) bool { return r.GetCloseWorkflow() != nil }),
	} {
		for kind, opts := range kinds {
			t.Run(lost+"/"+kind, func(t *testing.T) {
				f := start(t)
				var seen, count counter
				got, err := client.Execute(t.Context(), f.dial(losing(&seen).option()), id, func(ctx context.Context) (string, error) {
					return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
						poll.Until(t, "the sidecar has answered a BeginStep", func() bool { return !strings.HasPrefix(lost, "begin") || seen.Load() > 1 })
						return giving(&count, "receipt")(ctx)
					}, opts...)
				})
				must(t, err)
				equal(t, "the result", got, "receipt")
				count.want(t, 1)
				equal(t, "whether the message went again", seen.Load() > 1, true)
				equal(t, "the attempt", f.step("pay").GetStep().GetAttempt(), 1)
				equal(t, "the number of executions", f.workflow().GetExecutions(), 1)
				f.wantState(completed)
			})
		}
	}
}

func TestAFailureWhoseReplyIsLostIsCountedOnce(t *testing.T) {
	f := start(t)
	var seen, count counter
	c := f.dial(wire{reply: first(&seen, func(r *pb.Reply) bool { return r.GetFinishStep() != nil })}.option())
	err := execute(t.Context(), c, func(ctx context.Context) error { return client.Do(ctx, "flaky", count.then(errBoom), quickly) })
	wantSays(t, err, "boom")
	count.want(t, 3)
}

func TestARestartOfTheSidecarDuringTheBodyDoesNotRerunIt(t *testing.T) {
	for kind, opts := range kinds {
		t.Run(kind, func(t *testing.T) {
			f := start(t)
			var count counter
			f.partly(func(ctx context.Context) {
				got, err := client.Run(ctx, "outer", func(ctx context.Context) (string, error) {
					return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
						count.Add(1)
						f.Restart()
						return "receipt", ctx.Err()
					}, append(opts, client.Input(1))...)
				})
				must(t, err)
				equal(t, "the result", got, "receipt")
			})
			count.want(t, 1)
			equal(t, "the record", f.step("outer/pay").GetResult().GetJson(), `"receipt"`)
			equal(t, "the number of crashes", f.workflow().GetCrashes(), 0)
		})
	}
}

func TestManyWorkflowsShareAClientThroughRestartsAndBrokenStreams(t *testing.T) {
	f := start(t)
	const workflows, steps = 16, 20
	var count, calls, replies counter
	c := f.dial(wire{
		call:  func(*pb.Call) bool { return calls.Add(1)%197 == 0 },
		reply: func(*pb.Reply) bool { return replies.Add(1)%211 == 0 },
	}.option())
	var waits []func() error
	for w := range workflows {
		waits = append(waits, background(func() error {
			_, err := client.Execute(t.Context(), c, fmt.Sprint(w), func(ctx context.Context) (any, error) {
				for i := range steps {
					got, err := client.Run(ctx, "pay", giving(&count, w*steps+i), client.AtMostOnce(), client.Input(i))
					if err != nil {
						return nil, err
					}
					equal(t, "a result", got, w*steps+i)
				}
				return nil, nil
			})
			return err
		}))
	}
	for i := range int32(3) {
		poll.Until(t, "the workflows advance", func() bool { return count.Load() > 80*i })
		f.Restart()
	}
	for _, wait := range waits {
		ok(t, wait())
	}
	count.want(t, workflows*steps)
}

func TestASilentStepKeepsItsLeaseAndASecondCallerGetsItsResult(t *testing.T) {
	f := start(t)
	// The SDK renews a lease three times in its TTL, so the body outlasts the TTL if it sees four renewals.
	const ttl = 3 * time.Second
	var renewals counter
	outlasted := make(chan struct{})
	owner := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetRenewLease() != nil && renewals.Add(1) == 4 {
			close(outlasted)
		}
		return false
	}}.option())
	var count counter
	inBody := make(chan struct{})
	run := func(c *client.Client) error {
		got, err := client.Execute(t.Context(), c, id, func(ctx context.Context) (string, error) {
			return client.Run(ctx, "slow", func(ctx context.Context) (string, error) {
				if count.Add(1) == 1 {
					close(inBody)
				}
				select {
				case <-outlasted:
				case <-ctx.Done():
				}
				return "done", ctx.Err()
			})
		}, client.LeaseTTL(ttl))
		equal(t, "the result", got, "done")
		return err
	}
	wait := background(func() error { return run(owner) })
	<-inBody
	ok(t, run(f.dial()))
	ok(t, wait())
	count.want(t, 1)
}

func TestACutOffOwnerIsFencedAndItsLateResultIsKeptAsEvidence(t *testing.T) {
	f := start(t)
	inBody, reconnect := make(chan struct{}), make(chan struct{})
	cutOff := f.dial(wire{call: func(*pb.Call) bool {
		select {
		case <-inBody:
			<-reconnect
		default:
		}
		return false
	}}.option())
	wait := background(func() error {
		return execute(t.Context(), cutOff, func(ctx context.Context) error {
			_, err := client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
				close(inBody)
				<-ctx.Done()
				wantIs(t, context.Cause(ctx), client.ErrLeaseLost)
				return "late", nil
			}, client.AtMostOnce())
			wantIs(t, err, client.ErrLeaseLost)
			wantIs(t, client.Do(context.WithoutCancel(ctx), "next", forbidden(t)), client.ErrLeaseLost)
			return nil
		}, client.LeaseTTL(200*time.Millisecond))
	})
	<-inBody
	f.partly(func(ctx context.Context) {
		_, err := client.Run(ctx, "pay", stepID, client.Reconcile(func(context.Context) (string, bool, error) { return "found", true, nil }))
		ok(t, err)
	})
	close(reconnect)
	wantIs(t, wait(), client.ErrLeaseLost)
	equal(t, "the record", f.step("pay").GetResult().GetJson(), `"found"`)
	equal(t, "the evidence", f.step("pay").GetLateOutcome().GetResult().GetJson(), `"late"`)
	f.wantState(pending)
}
