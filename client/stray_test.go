package client_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A bank lists the effects that have happened.
type bank struct {
	mu   sync.Mutex
	paid []string
}

// pay runs a guarded step whose effect is its input.
func (b *bank) pay(ctx context.Context, step, what string) error {
	return client.Do(ctx, step, func(context.Context) error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.paid = append(b.paid, what)
		return nil
	}, client.AtMostOnce(), client.Input(what))
}

func (b *bank) want(t *testing.T, paid ...string) {
	t.Helper()
	equal(t, "the effects", slices.Sorted(slices.Values(b.paid)), slices.Sorted(slices.Values(paid)))
}

func (f *fixture) wantStrayed(err error, names ...string) {
	f.t.Helper()
	wantIs(f.t, err, client.ErrMismatch, names...)
	f.wantParked(pb.ParkReason_PARK_REASON_MISMATCH)
}

func TestARenamedStepParksUntilAnOperatorOrTheCodeSaysWhatItIs(t *testing.T) {
	renamedFrom := &pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_RenamedFrom{RenamedFrom: "charge"}}
	isNew := &pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_New{New: true}}
	removed := &pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Removed{Removed: true}}
	for name, c := range map[string]struct {
		settle  func(f *fixture)
		options []client.WorkflowOption
		paid    []string
	}{
		"renamed":          {settle: func(f *fixture) { f.resolve("billing/charge", renamedFrom) }, paid: []string{"order"}},
		"removed":          {settle: func(f *fixture) { f.resolve("charge", removed) }, paid: []string{"order", "order"}},
		"declared renamed": {options: []client.WorkflowOption{client.Renamed("ch*", "billing/ch*")}, paid: []string{"order"}},
		"declared removed": {options: []client.WorkflowOption{client.Removed("charge")}, paid: []string{"order", "order"}},
		"new, and then removed": {settle: func(f *fixture) {
			f.resolve("billing/charge", isNew)
			f.resolve("charge", removed)
		}, paid: []string{"order", "order"}},
	} {
		t.Run(name, func(t *testing.T) {
			f, b := start(t), &bank{}
			f.partly(func(ctx context.Context) { ok(t, b.pay(ctx, "charge", "order")) })
			deployed := func(ctx context.Context) error { return b.pay(client.Scope(ctx, "billing"), "charge", "order") }
			f.wantStrayed(f.execute(deployed), `"billing/charge"`, `"charge"`)
			b.want(t, "order")
			if c.settle != nil {
				c.settle(f)
			}
			must(t, f.execute(deployed, c.options...))
			b.want(t, c.paid...)
		})
	}
}

func TestAnotherBranchHasNoEffect(t *testing.T) {
	f, b := start(t), &bank{}
	workflow := func(ctx context.Context, heads bool) error {
		if heads {
			return b.pay(ctx, "pay-voucher", "voucher")
		}
		return b.pay(ctx, "pay-refund", "refund")
	}
	f.partly(func(ctx context.Context) { ok(t, workflow(ctx, true)) })
	f.wantStrayed(f.execute(func(ctx context.Context) error { return workflow(ctx, false) }), `"pay-refund"`, `"pay-voucher"`)
	must(t, f.execute(func(ctx context.Context) error { return workflow(ctx, true) }))
	b.want(t, "voucher")
}

func TestAWorkflowDoesNotCompleteWithoutARecordedEffect(t *testing.T) {
	for name, effect := range map[string]func(*fixture, context.Context) error{
		"charge": func(_ *fixture, ctx context.Context) error { return (&bank{}).pay(ctx, "charge", "order") },
		"outer/charge": func(_ *fixture, ctx context.Context) error {
			return client.Do(ctx, "outer", func(ctx context.Context) error { return (&bank{}).pay(ctx, "charge", "order") })
		},
		"turn/1/charge": func(_ *fixture, ctx context.Context) error {
			return errOf(client.Loop(ctx, "turn", 0, upTo(2, func(ctx context.Context) error { return (&bank{}).pay(ctx, "charge", "order") })))
		},
		"child": func(_ *fixture, ctx context.Context) error {
			return errOf(client.StartChild[any](ctx, "child", "job", nil))
		},
		"memory.put:n:k": func(f *fixture, ctx context.Context) error { return errOf(f.Client().Memory("n").Put(ctx, "k", 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			f.partly(func(ctx context.Context) { ok(t, effect(f, ctx)) })
			f.wantStrayed(f.execute(nothing), "cannot complete", name)
			must(t, f.execute(func(ctx context.Context) error { return effect(f, ctx) }))
		})
	}
}

func TestNoAnswerToAnInsertedChargeRepeatsTheRecordedOne(t *testing.T) {
	for name, c := range map[string]struct {
		answer *pb.ResolveStepRequest
		paid   []string
		err    error
	}{
		"new":  {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_New{New: true}}, []string{"order", "deposit"}, nil},
		"keep": {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Keep{Keep: true}}, []string{"order"}, client.ErrParked},
		"done": {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Done{Done: &pb.Value{}}}, []string{"order"}, client.ErrParked},
	} {
		t.Run(name, func(t *testing.T) {
			f, b := start(t), &bank{}
			f.partly(func(ctx context.Context) { ok(t, b.pay(ctx, "charge", "order")) })
			deployed := func(ctx context.Context) error {
				return errors.Join(b.pay(ctx, "charge", "deposit"), b.pay(ctx, "charge", "order"))
			}
			f.wantStrayed(f.execute(deployed), "--new")
			f.resolve("charge", c.answer)
			wantIs(t, f.execute(deployed), c.err)
			b.want(t, c.paid...)
		})
	}
}

func TestALoopMayVisitItsItemsInAnotherOrder(t *testing.T) {
	for name, visit := range map[string]func(b *bank, ctx context.Context, item string) error{
		"named for the item": func(b *bank, ctx context.Context, item string) error { return b.pay(ctx, item, item) },
		"two steps each": func(b *bank, ctx context.Context, item string) error {
			return errors.Join((&bank{}).pay(ctx, "reserve-"+item, item), b.pay(ctx, "charge-"+item, item))
		},
		"scoped, with equal inputs": func(b *bank, ctx context.Context, item string) error {
			return errors.Join((&bank{}).pay(client.Scope(ctx, item), "notify", "hello"), b.pay(client.Scope(ctx, item), "charge", item))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, b := start(t), &bank{}
			loop := func(ctx context.Context, items ...string) (err error) {
				for _, item := range items {
					err = errors.Join(err, visit(b, ctx, item))
				}
				return err
			}
			f.partly(func(ctx context.Context) { ok(t, loop(ctx, "oslo", "new-york")) })
			f.wantStrayed(f.execute(func(ctx context.Context) error { return loop(ctx, "rome", "oslo") }), "cannot complete", "new-york")
			must(t, f.execute(func(ctx context.Context) error { return loop(ctx, "lima", "new-york", "rome", "oslo") }))
			b.want(t, "oslo", "new-york", "rome", "lima")
		})
	}
}

func TestANewEffectWaitsForABranchThatHasAStepInserted(t *testing.T) {
	f := start(t)
	var flights counter
	f.partly(func(ctx context.Context) { ok(t, client.Do(ctx, "hotel", nothing, client.AtMostOnce())) })
	toldToWait := make(latch)
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetBeginStep().GetCatchUp() {
			toldToWait.open()
		}
		return false
	}}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		return together(func() error { return client.Do(ctx, "flight", flights.then(nil), client.AtMostOnce()) }, func() error {
			ok(t, client.Do(ctx, "inserted", func(context.Context) error {
				toldToWait.wait()
				return nil
			}))
			return client.Do(ctx, "hotel", forbidden(t), client.AtMostOnce())
		})
	}))
	flights.want(t, 1)
}

func TestAChangedPromptNamesTheMessageAndCanBeKeptOrRedone(t *testing.T) {
	for name, c := range map[string]struct {
		answer *pb.ResolveStepRequest
		want   string
	}{
		"keep": {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Keep{Keep: true}}, "terse terse terse"},
		"redo": {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Redo{Redo: true}}, "polite polite polite"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var replies string
			chat := func(ctx context.Context, style string) error {
				ask := func(question string) (string, error) {
					input := map[string]any{"model": "m", "messages": []map[string]string{{"user": question}, {"system": style}}}
					return client.Run(ctx, "llm", giving(&counter{}, style), client.Input(input))
				}
				first, err1 := ask("plan")
				tool, err2 := client.Run(ctx, "tool", giving(&counter{}, first))
				second, err3 := ask("write")
				replies = first + " " + tool + " " + second
				return errors.Join(err1, err2, err3)
			}
			f.partly(func(ctx context.Context) { ok(t, chat(ctx, "terse")) })
			deployed := func(ctx context.Context) error { return chat(ctx, "polite") }
			f.wantStrayed(f.execute(deployed), `"messages[1].system" differs`, "--keep", "--redo")
			f.resolve("llm", c.answer)
			must(t, f.execute(deployed))
			equal(t, "the replies", replies, c.want)
		})
	}
}

func TestARenameThatCannotWorkIsRefused(t *testing.T) {
	f := start(t)
	wantIs(t, f.execute(forbidden(t), client.Renamed("charge", "pay-*")), client.ErrInvalid, "as many *")
	wantIs(t, f.Client().Start(t.Context(), "job", id, nil, client.Removed("charge")), client.ErrInvalid, "Removed")
}
