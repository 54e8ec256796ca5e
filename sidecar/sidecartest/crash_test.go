package sidecartest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

// A bank is the world that the checked workflows act on.
type bank struct {
	mu      sync.Mutex
	paid    map[string]int
	byKey   map[string]string
	lookups int
}

// pay pays every time that it is called.
func (b *bank) pay(to string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.paid[to]++
		b.byKey[client.Step(ctx).IdempotencyKey] = "receipt for " + to
		return "receipt for " + to, nil
	}
}

func (b *bank) find(ctx context.Context) (string, bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	receipt, ok := b.byKey[client.Step(ctx).IdempotencyKey]
	return receipt, ok, nil
}

// payOnce honours the idempotency key.
func (b *bank) payOnce(to string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		if receipt, ok, _ := b.find(ctx); ok {
			return receipt, nil
		}
		return b.pay(to)(ctx)
	}
}

type workflow func(context.Context, *bank) (string, error)

// A recorder keeps a check's failures from failing the test that expects them.
type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

// check returns what CheckCrashes reports, and how many runs it made.
func check(t *testing.T, w workflow, opts ...client.WorkflowOption) (report string, runs int) {
	r := &recorder{TB: t}
	sidecartest.CheckCrashes(r, func() (func(context.Context) (string, error), func() any) {
		runs++
		b := &bank{paid: map[string]int{}, byKey: map[string]string{}}
		return func(ctx context.Context) (string, error) { return w(ctx, b) }, func() any { return maps.Clone(b.paid) }
	}, opts...)
	return strings.Join(r.failures, "\n"), runs
}

func threeKinds(ctx context.Context, b *bank, to string) (string, error) {
	plain, err1 := client.Run(ctx, "plain", b.payOnce(to+"1"))
	guarded, err2 := client.Run(ctx, "guarded", b.pay(to+"2"), client.AtMostOnce())
	reconciled, err3 := client.Run(ctx, "reconciled", b.pay(to+"3"), client.Reconcile(b.find), client.Timeout(time.Hour))
	return plain + guarded + reconciled, errors.Join(err1, err2, err3)
}

func TestCheckCrashesTriesThreePointsAStepAndTheClose(t *testing.T) {
	report, runs := check(t, func(ctx context.Context, b *bank) (string, error) { return threeKinds(ctx, b, "ann") },
		client.Name("payroll"), client.NoWait(), client.MaxCrashes(1))
	if want := 2 + 3*3 + 1; report != "" || runs != want {
		t.Errorf("%d runs, want %d; report: %s", runs, want, report)
	}
}

func TestCheckCrashesPassesCorrectWorkflows(t *testing.T) {
	for name, w := range map[string]workflow{
		"no steps": func(context.Context, *bank) (string, error) { return "done", nil },
		"map": func(ctx context.Context, b *bank) (string, error) {
			receipts, err := client.Map(ctx, "all", []string{"ann", "bob", "cy"}, 3, func(ctx context.Context, to string) (string, error) {
				return threeKinds(ctx, b, to)
			})
			return strings.Join(receipts, ","), err
		},
		"a group that cancels its slower steps": func(ctx context.Context, b *bank) (string, error) {
			g, ctx := errgroup.WithContext(ctx)
			for i, to := range []string{"ann", "bob", "cy"} {
				g.Go(func() error {
					return client.Do(ctx, to, func(ctx context.Context) error {
						_, err := b.pay(to)(ctx)
						time.Sleep(time.Duration(i) * 5 * time.Millisecond) // the reply is on its way
						return errors.Join(err, ctx.Err())
					}, client.AtMostOnce())
				})
			}
			return "", g.Wait()
		},
		"nested": func(ctx context.Context, b *bank) (string, error) {
			return client.Run(ctx, "outer", func(ctx context.Context) (string, error) {
				return client.Run(ctx, "inner", func(ctx context.Context) (string, error) {
					return threeKinds(ctx, b, "ann")
				}, client.AtMostOnce())
			})
		},
		"retried": func(ctx context.Context, b *bank) (string, error) {
			return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
				if client.Step(ctx).Attempt == 1 {
					return "", client.NotDone(errors.New("try later"))
				}
				return b.pay("ann")(ctx)
			}, client.AtMostOnce(), client.Retry(client.RetryPolicy{InitialDelay: time.Millisecond}))
		},
		"failing after its effect": func(ctx context.Context, b *bank) (string, error) {
			return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
				_, _ = b.pay("ann")(ctx)
				return "", errors.New("connection reset")
			}, client.AtMostOnce())
		},
		"sleeping, then retried after an hour": func(ctx context.Context, b *bank) (string, error) {
			if err := client.Sleep(ctx, "cool off", 72*time.Hour); err != nil {
				return "", err
			}
			return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
				if client.Step(ctx).Attempt == 1 {
					return "", client.RetryAfter(errors.New("try later"), time.Hour)
				}
				return b.payOnce("ann")(ctx)
			}, client.Retry(client.RetryPolicy{}))
		},
		"a race of a signal and two sleeps": func(ctx context.Context, b *bank) (string, error) {
			nap := func(d time.Duration) func(context.Context) (string, error) {
				return func(ctx context.Context) (string, error) { return d.String(), client.Sleep(ctx, "nap", d) }
			}
			_, to, err := client.Race(ctx, "first", nap(2*time.Hour), nap(time.Hour), func(ctx context.Context) (string, error) {
				return client.Receive[string](ctx, "payee", 0)
			})
			if err != nil {
				return "", err
			}
			return client.Run(ctx, "pay", b.pay(to), client.AtMostOnce())
		},
		"a race of a step and a sleep": func(ctx context.Context, b *bank) (string, error) {
			_, receipt, err := client.Race(ctx, "first",
				func(ctx context.Context) (string, error) { return "late", client.Sleep(ctx, "nap", time.Hour) },
				func(ctx context.Context) (string, error) {
					return client.Run(ctx, "pay", b.pay("ann"), client.AtMostOnce())
				})
			return receipt, err
		},
		"approved and reviewed": func(ctx context.Context, b *bank) (string, error) {
			return client.Run(ctx, "pay", b.pay("ann"), client.AtMostOnce(), client.RequireApproval("ann"), client.RequireReview())
		},
		"with Now and NewID": func(ctx context.Context, b *bank) (string, error) {
			now, err1 := client.Now(ctx)
			id, err2 := client.NewID(client.Scope(ctx, "order"))
			_, err3 := client.Run(ctx, "pay", b.pay(id), client.AtMostOnce(), client.Input(now))
			return now.String(), errors.Join(err1, err2, err3)
		},
		"with a large result": func(ctx context.Context, b *bank) (string, error) {
			scan, err := client.Run(ctx, "scan", func(ctx context.Context) ([]byte, error) {
				_, err := b.pay("ann")(ctx)
				return bytes.Repeat([]byte("scan"), 1<<18), err
			}, client.AtMostOnce())
			return fmt.Sprint(len(scan)), err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if report, _ := check(t, w); report != "" {
				t.Error(report)
			}
		})
	}
}

func TestCheckCrashesNamesThePointAndTheDifference(t *testing.T) {
	const lostOutcome = `between the body of step "pay" and the record of its outcome`
	reconciledBy := func(ask func(context.Context, *bank) (string, bool, error)) workflow {
		return func(ctx context.Context, b *bank) (string, error) {
			return client.Run(ctx, "pay", b.pay("ann"),
				client.Reconcile(func(ctx context.Context) (string, bool, error) { return ask(ctx, b) }))
		}
	}
	for name, c := range map[string]struct {
		workflow workflow
		want     []string
	}{
		"a plain step that is not idempotent": {func(ctx context.Context, b *bank) (string, error) {
			return client.Run(ctx, "pay", b.pay("ann"))
		}, []string{lostOutcome, `"ann": 1`, `"ann": 2`, "idempotency key"}},
		"an effect before the steps": {func(ctx context.Context, b *bank) (string, error) {
			_, _ = b.pay("bob")(ctx)
			return client.Run(ctx, "pay", b.payOnce("ann"))
		}, []string{`before step "pay" began`, `"bob": 2`, "outside steps"}},
		"an effect after the steps": {func(ctx context.Context, b *bank) (string, error) {
			if _, err := client.Run(ctx, "pay", b.payOnce("ann")); err != nil {
				return "", err
			}
			return b.pay("bob")(ctx)
		}, []string{"before the workflow's outcome was recorded", `"bob": 2`}},
		"a branch on what the world says outside a step": {func(ctx context.Context, b *bank) (string, error) {
			if b.paid["ann"] > 0 {
				return "paid before", nil
			}
			return client.Run(ctx, "pay", b.payOnce("ann"))
		}, []string{lostOutcome, "paid before"}},
		"an input that changes on resume": {func(ctx context.Context, b *bank) (string, error) {
			b.lookups++
			return client.Run(ctx, "pay", b.payOnce("ann"), client.Input(b.lookups))
		}, []string{`the claim on step "pay"`, "does not end", "does not match its record"}},
		"an effect before a wait": {func(ctx context.Context, b *bank) (string, error) {
			_, _ = b.pay("bob")(ctx)
			return "", client.Sleep(ctx, "nap", time.Hour)
		}, []string{`before step "nap" began`, `"bob": 2`}},
		"a wait for a signal that nobody sends": {func(ctx context.Context, _ *bank) (string, error) {
			return client.Receive[string](ctx, "go", 0)
		}, []string{"does not end", `step "go" waits with no deadline`}},
		"chance": {func(context.Context, *bank) (string, error) {
			return fmt.Sprint(rand.Uint64()), nil
		}, []string{"second run with no crash", "Result"}},
		"a Reconcile that never finds the effect": {reconciledBy(func(context.Context, *bank) (string, bool, error) {
			return "", false, nil
		}), []string{lostOutcome, `"ann": 2`}},
		"a Reconcile that always finds it": {reconciledBy(func(context.Context, *bank) (string, bool, error) {
			return "receipt for ann", true, nil
		}), []string{`between the claim on step "pay" and its body`, `"ann": 1`}},
		"a Reconcile with another result": {reconciledBy(func(ctx context.Context, b *bank) (string, bool, error) {
			_, happened, err := b.find(ctx)
			return "unknown", happened, err
		}), []string{lostOutcome, "unknown"}},
		"a Reconcile that cannot tell": {reconciledBy(func(context.Context, *bank) (string, bool, error) {
			return "", false, errors.New("no such endpoint")
		}), []string{"does not end", "no such endpoint"}},
		"a workflow that parks with no crash": {func(ctx context.Context, _ *bank) (string, error) {
			return "", client.Do(ctx, "pay", func(context.Context) error { return context.DeadlineExceeded }, client.AtMostOnce())
		}, []string{"with no crash, the workflow does not end"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report, _ := check(t, c.workflow)
			for _, want := range c.want {
				if !strings.Contains(report, want) {
					t.Errorf("the report lacks %q:\n%s", want, report)
				}
			}
		})
	}
}
