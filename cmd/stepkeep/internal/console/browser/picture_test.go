package browser

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/token"
)

var pictures = flag.String("pictures", "", "the directory to save screenshots in")

// work is a step that takes a while, so that it has a bar to show.
func work(ctx context.Context, step string, ms int, opts ...client.StepOption) error {
	return client.Do(ctx, step, func(context.Context) error { time.Sleep(time.Duration(ms) * time.Millisecond); return nil }, opts...)
}

// reconcile crashes once and is rewound once, and then waits for an approval.
func reconcile(crash bool) func(context.Context) (any, error) {
	return func(ctx context.Context) (any, error) {
		err := work(ctx, "plan", 240)
		var fetching sync.WaitGroup
		errs := make([]error, 3)
		tries := 0
		fetching.Go(func() { errs[0] = work(ctx, "fetch-invoices", 620) })
		fetching.Go(func() { errs[1] = work(ctx, "fetch-orders", 410) })
		fetching.Go(func() {
			errs[2] = client.Do(ctx, "fetch-bank-statement", func(context.Context) error {
				time.Sleep(260 * time.Millisecond)
				tries++
				if tries == 1 {
					return errors.New("429 Too Many Requests")
				}
				return nil
			}, client.Retry(client.RetryPolicy{InitialDelay: 200 * time.Millisecond}))
		})
		fetching.Wait()
		mark, saved := client.Checkpoint(ctx, "fetched", 212, client.Evidence("invoices", 212))
		if err := errors.Join(err, errors.Join(errs...), saved); err != nil {
			return nil, err
		}
		if crash {
			panic("out of memory")
		}
		if err := work(ctx, "match-payments", 380); err != nil {
			return nil, err
		}
		if len(mark.Notes) == 0 {
			return nil, client.Rewind(ctx, "fetched", "credit notes were counted twice")
		}
		err = errors.Join(client.Progress(ctx, 187, 212, "invoices"), work(ctx, "post-to-books", 190, client.AtMostOnce()))
		return nil, errors.Join(err, work(ctx, "refund-overpayment", 0, client.AtMostOnce(),
			client.RequireApproval(map[string]any{"invoice": "INV-20418", "amount_cents": 184250}, client.ExpiresIn(25*time.Hour))))
	}
}

func (s *stack) stage() {
	options := []client.WorkflowOption{client.Name("reconcile"), client.Version("v14"), client.Label("team", "billing")}
	for i := range 3 {
		_, err := execute(s, fmt.Sprint("order-", 7728+i), func(ctx context.Context) (any, error) {
			return nil, client.Do(ctx, "charge", nothing)
		}, client.Name("checkout"))()
		s.must(err)
	}
	s.interrupt("order-7731", func(ctx context.Context, stop func() error) error {
		return client.Do(ctx, "charge-card", func(context.Context) error { return stop() }, client.AtMostOnce())
	}, client.Name("checkout"))
	_, err := execute(s, "research-42", func(ctx context.Context) (any, error) {
		return nil, errors.Join(client.Do(ctx, "search", func(ctx context.Context) error {
			return client.Spend(ctx, "usd", 5.12)
		}), client.Do(ctx, "summarize", nothing))
	}, client.Name("research"), client.Budget("usd", 5))()
	if !errors.Is(err, client.ErrParked) {
		s.Fatalf("over its budget, the workflow got %v", err)
	}
	memory := s.client.Memory("support")
	_, err = memory.Put(s.Context(), "refund-policy", map[string]int{"days": 30, "limit_cents": 50000})
	s.must(err)
	s.govern("support")
	execute(s, "policy-review", func(ctx context.Context) (int64, error) {
		return memory.Put(ctx, "refund-policy", map[string]int{"days": 45, "limit_cents": 50000})
	}, client.Name("review"))
	func() {
		defer func() { _ = recover() }()
		_, _ = client.Execute(s.Context(), s.client, "month-end-close", reconcile(true), options...)
	}()
	s.interrupt("month-end-close", func(ctx context.Context, stop func() error) error {
		go func() {
			poll.Holds(func() bool {
				ledger, _ := s.operator.GetLedger(ctx, &pb.GetLedgerRequest{WorkflowId: "month-end-close"})
				return len(ledger.GetOpenApprovals()) > 0 || ctx.Err() != nil
			})
			_ = stop()
		}()
		_, err := reconcile(false)(ctx)
		return err
	}, options...)
}

func TestPictures(t *testing.T) {
	if *pictures == "" {
		t.Skip("to take the pictures of docs/operate/console.md, add -pictures DIR")
	}
	s := start(t)
	s.stage()
	p := s.open(token.Admin)
	for _, look := range []struct {
		name, scheme  string
		width, height int64
	}{{"light", "light", 1140, 890}, {"dark", "dark", 1140, 970}, {"phone", "light", 390, 1100}} {
		p.do(chromedp.EmulateViewport(look.width, look.height))
		_, err := chromedp.Call(p.tab, emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}}})
		s.must(err)
		take := func(view, selector, text string) {
			p.see(selector, text)
			p.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 0, 0))
			png, err := chromedp.Run(p.tab, chromedp.CaptureScreenshot())
			s.must(err)
			s.must(os.WriteFile(filepath.Join(*pictures, view+"-"+look.name+".png"), png, 0o644))
		}
		p.visit("#/")
		take("inbox", ".card", "research-42")
		p.click("button", "Resolve…")
		take("resolve", "dialog", "")
		p.visit("#/workflows")
		take("list", "td", "")
		p.visit("#/workflow?id=month-end-close")
		take("timeline", ".step", "refund")
		p.visit("#/workflow?id=month-end-close&tab=ledger")
		take("ledger", ".card", "Checkpoint")
		p.click("button", "Rewind to here…")
		take("rewind", "dialog", "")
		p.press(kb.Escape)
		p.visit("#/workflow?id=month-end-close&tab=history")
		take("history", ".event", "")
	}
}
