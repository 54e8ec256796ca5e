package client_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A permitLog notes which steps have waited for a BeginStep. It makes every permit last an hour,
// so that a slow machine changes nothing.
type permitLog struct {
	mu    sync.Mutex
	asked []string
}

func (l *permitLog) option() client.DialOption {
	return wire{
		call: func(call *pb.Call) bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			if begin := call.GetBeginStep(); begin != nil && begin.GetPermitSequence() == 0 && !begin.GetPeek() {
				l.asked = append(l.asked, begin.GetStepId())
			}
			return false
		},
		reply: func(reply *pb.Reply) bool {
			for _, permit := range []*pb.Permit{reply.GetOpenWorkflow().GetPermit(), reply.GetFinishStep().GetPermit()} {
				if permit != nil {
					permit.TtlMillis = 3_600_000
				}
			}
			return false
		},
	}.option()
}

func (l *permitLog) want(t *testing.T, ids ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	equal(t, "the steps that waited for a BeginStep", fmt.Sprint(l.asked), fmt.Sprint(ids))
}

// doAll runs steps that do nothing, one after another.
func doAll(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := client.Do(ctx, name, nothing); err != nil {
			return err
		}
	}
	return nil
}

func TestAPlainStepTakesOneRoundTrip(t *testing.T) {
	f := start(t)
	var log permitLog
	must(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		ok(t, doAll(ctx, "a", "a"))
		ok(t, client.Do(ctx, "pay", nothing, client.AtMostOnce()))
		ok(t, doAll(client.Scope(ctx, "scope"), "b"))
		ok(t, client.Do(ctx, "outer", func(ctx context.Context) error { return doAll(ctx, "inner") }))
		_, err := client.Loop(ctx, "loop", 0, func(ctx context.Context, n int) (int, bool, error) { return n, true, doAll(ctx, "c", "d") })
		return err
	}))
	log.want(t, "pay", "outer/inner", "loop/1/c")
}

func TestAStepUnderAPermitHasTheKeyThatTheSidecarRecords(t *testing.T) {
	f := start(t)
	var log permitLog
	must(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		got, err := client.Run(ctx, "look", func(ctx context.Context) (client.StepInfo, error) { return client.Step(ctx), nil })
		equal(t, "the attempt", got, client.StepInfo{ID: "look", Attempt: 1, IdempotencyKey: f.step("look").GetStep().GetIdempotencyKey()})
		return err
	}))
	log.want(t)
}

func TestASlowStepUnderAPermitShowsAsRunning(t *testing.T) {
	f := start(t)
	var log permitLog
	must(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		return client.Do(ctx, "slow", func(context.Context) error {
			f.awaitRunning("slow")
			return nil
		})
	}))
	log.want(t)
}

func TestNoStepStartsOnceAnOperatorHasStoppedTheWorkflow(t *testing.T) {
	for name, c := range map[string]struct {
		stop func(*fixture)
		err  error
	}{
		"pause":  {(*fixture).pause, client.ErrParked},
		"cancel": {func(f *fixture) { f.cancel("no") }, client.ErrCanceled},
		"budget": {func(f *fixture) {
			ok(f.t, errOf(f.Operator().SetBudget(f.t.Context(), &pb.SetBudgetRequest{WorkflowId: id, Unit: "usd"})))
		}, client.ErrParked},
		"rejection": {func(f *fixture) {
			rejection := &pb.AuditCheckpointRequest{WorkflowId: id, Checkpoint: "1", Finding: &pb.Finding{Reason: "wrong"}}
			ok(f.t, errOf(f.Operator().AuditCheckpoint(f.t.Context(), rejection)))
		}, client.ErrParked},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			wantIs(t, f.execute(func(ctx context.Context) error {
				ok(t, errOf(client.Checkpoint(ctx, "saved", 1)))
				ok(t, doAll(ctx, "a"))
				c.stop(f)
				return client.Do(ctx, "b", forbidden(t))
			}), c.err)
		})
	}
}

func TestNoStepStartsOnceAPlanHasMadeTheCheckpointStale(t *testing.T) {
	f := start(t)
	var log permitLog
	wantIs(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		ok(t, client.DeclarePlan(ctx, "ship", client.Planned{Name: "saved", Fingerprint: "v1"}))
		ok(t, errOf(client.Checkpoint(ctx, "saved", 1)))
		ok(t, doAll(ctx, "a"))
		ok(t, client.DeclarePlan(ctx, "ship", client.Planned{Name: "saved", Fingerprint: "v2"}))
		return client.Do(ctx, "b", forbidden(t))
	}), client.ErrParked)
}

func TestAPauseLetsAStepUnderAPermitFinishItsNestedSteps(t *testing.T) {
	f := start(t)
	var log permitLog
	wantIs(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		ok(t, client.Do(ctx, "outer", func(ctx context.Context) error {
			f.pause()
			return doAll(ctx, "inner")
		}))
		return client.Do(ctx, "next", forbidden(t))
	}), client.ErrParked)
	log.want(t, "outer/inner", "next")
}

func TestADeathInTheFirstInstantOfAStepCountsAsAnAttempt(t *testing.T) {
	f := start(t)
	for range 3 {
		f.crash(func(ctx context.Context, die func()) error {
			ok(t, doAll(ctx, "a"))
			return dieIn("b")(ctx, die)
		})
	}
	equal(t, "the attempt", f.step("b").GetStep().GetAttempt(), 3)
	f.wantParked(pb.ParkReason_PARK_REASON_CRASH_LOOP)
}

func TestAKeyThatABodyHasSeenNeverGoesToAnotherInput(t *testing.T) {
	f := start(t)
	f.crash(dieIn("send", client.Input("first")))
	wantIs(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "send", forbidden(t), client.Input("second"))
	}), client.ErrMismatch)
}

func TestAResumedWorkflowUsesPermitsOnlyPastItsRecordedSteps(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) { ok(t, doAll(ctx, "a", "b")) })
	var log permitLog
	must(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		ok(t, doAll(ctx, "a", "added", "added"))
		ok(t, client.Do(ctx, "b", forbidden(t)))
		ok(t, doAll(ctx, "c"))
		return doAll(client.Scope(ctx, "scope"), "d")
	}))
	log.want(t, "added", "added#2", "scope/d")
}

func TestAPermitStartsNoStepThatHasTheIDOfANestedStep(t *testing.T) {
	f := start(t)
	var log permitLog
	wantIs(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		ok(t, client.Do(ctx, "a", func(ctx context.Context) error { return doAll(ctx, "b") }))
		return client.Do(client.Scope(ctx, "a"), "b", forbidden(t))
	}), client.ErrMismatch)
}

func TestAPermitStartsNoStepOfALoopThatHasTheIDOfAScopedStep(t *testing.T) {
	f := start(t)
	var log permitLog
	must(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		ok(t, doAll(client.Scope(client.Scope(ctx, "loop"), "1"), "b"))
		_, err := client.Loop(ctx, "loop", 0, func(ctx context.Context, n int) (int, bool, error) {
			ok(t, doAll(ctx, "a"))
			return n, true, client.Do(ctx, "b", forbidden(t))
		})
		return err
	}))
}

func TestOnlyOneOfSeveralParallelStepsUsesThePermit(t *testing.T) {
	f := start(t)
	var log permitLog
	var running sync.WaitGroup
	running.Add(2)
	meet := func(context.Context) error {
		running.Done()
		running.Wait()
		return nil
	}
	must(t, execute(t.Context(), f.dial(log.option()), func(ctx context.Context) error {
		return together(func() error { return client.Do(ctx, "a", meet) }, func() error { return client.Do(ctx, "b", meet) })
	}))
	equal(t, "how many steps waited for a BeginStep", len(log.asked), 1)
}
