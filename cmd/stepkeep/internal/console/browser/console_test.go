package browser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/token"
)

func asking(action string) func(context.Context) (client.Decision, error) {
	return func(ctx context.Context) (client.Decision, error) {
		return client.RequestApproval(ctx, "pay", json.RawMessage(action))
	}
}

func TestApproverDecidesWhatIsShown(t *testing.T) {
	s := start(t)
	p := s.open(token.Approver)
	p.see("main", "Nothing needs you")
	if address := eval[string](p, "location.href"); strings.Contains(address, "token") {
		t.Errorf("the launch token stays in the address %s", address)
	}

	// By keyboard alone, with a number that a browser would round.
	payment := execute(s, "payment", asking(`{"cents":9007199254740993}`))
	p.tabTo("button", "Approve…")
	p.press(kb.Enter)
	p.see("dialog .value", `"cents": 9007199254740993`)
	p.press(kb.Enter) // a key that is held down must not approve, which would lose the reason
	p.tabTo("dialog input", "")
	p.press("ok" + kb.Enter)
	if decision, err := payment(); err != nil || decision.By != "finance" || decision.Reason != "ok" {
		t.Errorf("the workflow got %+v, %v", decision, err)
	}

	s.govern("limits")
	write := execute(s, "write", func(ctx context.Context) (int64, error) {
		return s.client.Memory("limits").Put(ctx, "daily", uint64(18446744073709551615))
	})
	p.hurry(".card ins", "18446744073709551615")
	p.click("button", "Deny…")
	p.confirm("Denied")
	if _, err := write(); !errors.Is(err, client.ErrDenied) {
		t.Errorf("the write got %v", err)
	}

	question := execute(s, "question", func(ctx context.Context) (int64, error) { return client.Ask[int64](ctx, "account", "Which?") })
	p.click("button", "Answer…")
	p.click("dialog textarea", "")
	p.press("9007199254740993x")
	p.click("dialog [type=submit]", "")
	p.see("dialog [role=alert]", "not JSON")
	p.click("dialog textarea", "")
	p.press(kb.End + kb.Backspace)
	p.confirm("Answered")
	if answer, err := question(); err != nil || answer != 9007199254740993 {
		t.Errorf("the answer was %d, %v", answer, err)
	}

	review := execute(s, "review", func(ctx context.Context) (int64, error) {
		return client.Run(ctx, "draft", func(context.Context) (int64, error) { return 9007199254740993, nil }, client.RequireReview())
	})
	p.click("button", "Edit…")
	p.click("dialog textarea", "")
	p.press(kb.End + "7")
	p.confirm("Accepted")
	if edited, err := review(); err != nil || edited != 90071992547409937 {
		t.Errorf("the edited result was %d, %v", edited, err)
	}

	doubled := execute(s, "doubled", func(ctx context.Context) (json.RawMessage, error) {
		return client.Run(ctx, "draft", func(context.Context) (json.RawMessage, error) {
			return json.RawMessage(`{"rate":0.10,"to":"a","to":"b"}`), nil
		}, client.RequireReview())
	})
	p.hurry(".card", "in doubled")
	p.click("button", "Accept…")
	p.see("dialog .value", `"rate": 0.10,`, `"to": "a",`, `"to": "b"`)
	p.confirm("in doubled")
	if accepted, err := doubled(); err != nil || string(accepted) != `{"rate":0.10,"to":"a","to":"b"}` {
		t.Errorf("the accepted result was %s, %v", accepted, err)
	}

	execute(s, "large", asking(`"`+strings.Repeat("x", 1<<20)+`"`))
	p.visit("#/workflow?id=large")
	p.see("main:has(.tabs) .card", "too large to show")
	const buttons = `[...document.querySelectorAll(".heading button, footer button")].map((b) => b.textContent).join()`
	if got := eval[string](p, buttons); got != "Deny…" {
		t.Errorf("an approver who cannot see the action is offered %q", got)
	}
}

func TestAdminResolvesRewindsAndSteers(t *testing.T) {
	s := start(t)
	s.interrupt("order", func(ctx context.Context, stop func() error) error {
		return client.Do(ctx, "charge", func(context.Context) error { return stop() }, client.AtMostOnce())
	})
	p := s.open(token.Admin)
	p.click("button", "Resolve…")
	p.click("dialog label", "It happened")
	p.click("dialog textarea", "")
	p.press(`"ch_1"`)
	p.confirm("Resolved")
	p.see("main", "Nothing needs you")
	charge, err := execute(s, "order", func(ctx context.Context) (string, error) {
		return client.Run(ctx, "charge", func(context.Context) (string, error) { return "charged twice", nil }, client.AtMostOnce())
	})()
	if err != nil || charge != "ch_1" {
		t.Errorf("the resolved step gave %q, %v", charge, err)
	}

	sent := map[string]int{}
	notes := []string{}
	release := func(ctx context.Context, stop func() error) error {
		mark, err := client.Checkpoint(ctx, "built", 1)
		notes = mark.Notes
		for _, effect := range []string{"email", "deploy"} {
			err = errors.Join(err, client.Do(ctx, effect, func(context.Context) error {
				sent[effect]++
				return nil
			}, client.AtMostOnce(), client.Input(1)))
		}
		return errors.Join(err, stop())
	}
	s.interrupt("release", func(ctx context.Context, stop func() error) error {
		_, err := client.Checkpoint(ctx, "built", 1)
		return errors.Join(err, stop())
	})
	p.visit("#/workflow?id=release&tab=ledger")
	p.click("button", "Its state")
	p.see("dialog .value", "1")
	p.press(kb.Escape)
	p.click("button", "Rewind to here…")
	p.see("dialog", "set aside 0 steps")
	s.interrupt("release", release)
	p.click("dialog [type=submit]", "")
	p.see("dialog [role=alert]", "has changed since this dry run")
	p.visit("#/workflow?id=release")
	p.see(".step", "deploy")
	p.click("button", "Rewind…")
	p.click("dialog button", "Dry run", 2)
	p.see("dialog", "set aside 2 steps")
	p.click("dialog [type=submit]", "") // refused, since no effect has a choice
	for effect, choice := range map[string]string{"email": "Keep", "deploy": "Redo"} {
		p.click(fmt.Sprintf(".effect:has(#%s) label", eval[string](p, find+".id", ".effect > span", effect)), choice)
	}
	p.click("dialog [name=note]", "")
	p.press("bad build")
	if s.workflow("release").GetGeneration() != 0 {
		t.Fatal("it was rewound before that was confirmed")
	}
	eval[bool](p, `document.querySelector("dialog form").requestSubmit(), document.querySelector("dialog form").requestSubmit(), true`)
	p.see(".mark", "Rewound to checkpoint 1")
	p.see(".step.aside", "email", "deploy")
	s.interrupt("release", release)
	if got := fmt.Sprint(s.workflow("release").GetGeneration(), sent, notes); got != "1 map[deploy:2 email:1] [bad build]" {
		t.Errorf("rewinds, effects and notes are %s", got)
	}
	p.hurry(".step:not(.aside)", "kept")

	for _, change := range []struct {
		button, notice, state string
	}{
		{"Pause…", "to pause", "parked"},
		{"Resume…", "Resumed", "pending"},
		{"Cancel…", "Canceled", "canceled"},
	} {
		p.click("button", change.button)
		p.confirm(change.notice)
		p.see(".heading .badge", change.state)
	}

	flaky := func(outcome error) error {
		_, err := execute(s, "flaky", func(ctx context.Context) (any, error) {
			return nil, client.Do(ctx, "fetch", func(context.Context) error { return outcome })
		})()
		return err
	}
	if flaky(errors.New("down")) == nil {
		t.Fatal("the workflow did not fail")
	}
	p.visit("#/workflow?id=flaky")
	p.click("button", "Resume…")
	p.click("dialog label", "Those whose error ended it")
	p.confirm("Resumed flaky")
	s.must(flaky(nil))

	_, err = execute(s, "research", func(ctx context.Context) (any, error) {
		spent := client.Do(ctx, "search", func(ctx context.Context) error { return client.Spend(ctx, "usd", 6) })
		return nil, errors.Join(spent, client.Do(ctx, "summarize", nothing))
	}, client.Budget("usd", 5))()
	if !errors.Is(err, client.ErrParked) {
		t.Fatalf("over its budget, the workflow got %v", err)
	}
	p.visit("#/")
	p.click("button", "Raise the budget…")
	p.click("dialog input", "")
	p.press("7.5")
	p.confirm("Raised")
	if w := s.workflow("research"); w.GetBudgets()["usd"] != 7.5 || w.GetPark() != nil {
		t.Errorf("after its budget was raised it is %v", w)
	}
}

func TestResolveShowsALateOutcomeAndWarnsAfterARestore(t *testing.T) {
	s := start(t)
	agent := pb.NewAgentServiceClient(s.client.Conn())
	open := func() string {
		_, err := agent.AwaitWorkflow(t.Context(), &pb.AwaitWorkflowRequest{WorkflowId: "order"})
		s.must(err)
		opened, err := agent.OpenWorkflow(t.Context(), &pb.OpenWorkflowRequest{WorkflowId: "order"})
		s.must(err)
		return opened.GetLease()
	}
	frozen, err := agent.OpenWorkflow(t.Context(), &pb.OpenWorkflowRequest{
		WorkflowId: "order",
		LeaseTtl:   durationpb.New(100 * time.Millisecond),
	})
	s.must(err)
	_, err = agent.BeginStep(t.Context(), &pb.BeginStepRequest{Lease: frozen.GetLease(), StepId: "charge", Guarded: true})
	s.must(err)
	_, err = agent.CloseWorkflow(t.Context(), &pb.CloseWorkflowRequest{Lease: open()})
	s.must(err)

	p := s.open(token.Admin)
	p.click("button", "Resolve…")
	p.click("dialog label", "It did not happen")
	late := &pb.FinishStepRequest_Result{Result: &pb.Value{Kind: &pb.Value_Json{Json: `"charged"`}}}
	finish := &pb.FinishStepRequest{Lease: frozen.GetLease(), StepId: "charge", Attempt: 1, Outcome: late}
	if _, err := agent.FinishStep(t.Context(), finish); err == nil {
		t.Fatal("the replaced owner's outcome was accepted")
	}
	p.click("dialog [type=submit]", "")
	p.see("dialog [role=alert]", "has changed")
	p.press(kb.Escape)
	p.click("button", "Resolve…")
	p.see("dialog .value", "charged")
	p.press(kb.Escape)

	backup := filepath.Join(s.dir, "backup.jsonl")
	s.run("backup", backup, "--addr", s.addr)
	s.stop()
	s.must(os.RemoveAll(filepath.Join(s.dir, "data")))
	s.run("restore", backup, "--data", filepath.Join(s.dir, "data"))
	s.serve()
	p.hurry(".card", "may have run under another key")
	p.click("button", "Resolve…")
	p.see("dialog", "may have run under another key")
}

func TestViewerSeesHostileTextAsTextAndOutlastsTheSidecar(t *testing.T) {
	const hostile, shown = "<img src=x onerror=alert(1)>&a=?#\u202egnp.exe", "<img src=x onerror=alert(1)>&a=?#U+202Egnp.exe"
	s := start(t)
	execute(s, hostile, func(ctx context.Context) (client.Decision, error) {
		_ = client.Do(ctx, "fail", func(context.Context) error { return errors.New("\x1b[2J" + hostile) }) // the page shows the error
		return client.RequestApproval(ctx, "pay", map[string]string{hostile: "a\u200bb\U000e0041" + strings.Repeat("w", 300)})
	}, client.Name(hostile), client.Label("team", hostile), client.WorkflowInput(hostile))
	s.must(s.client.Start(t.Context(), "other", "other", nil))
	p := s.open(token.Viewer)
	p.do(chromedp.EmulateViewport(360, 700))
	check := func(selector string, texts ...string) {
		t.Helper()
		p.see(selector, texts...)
		text := eval[string](p, "document.body.textContent")
		if p.count("main img, dialog img") > 0 || strings.ContainsAny(text, "\u202e\u200b\x1b\U000e0041") {
			t.Errorf("text became markup, or is hidden, beside %s", selector)
		}
		if eval[bool](p, "document.documentElement.scrollWidth > 360") {
			t.Errorf("the page is wider than a phone, beside %s", selector)
		}
		if n := p.count("main footer button, .heading button"); n > 0 {
			t.Errorf("a viewer is offered %d changes, beside %s", n, selector)
		}
	}
	check(".card .value", shown, "aU+200BbU+E0041")
	p.click("nav a", "Workflows")
	check("td a", shown, "other")
	p.press("/" + kb.Backspace + "img") // unlike a keyboard, chromedp types a key that the page has taken
	p.await(`document.querySelectorAll("tbody tr").length === 1`)
	p.click("td a", shown)
	check("h1", shown)
	p.see(".step", "fail")
	p.tabTo(".rows", "")
	p.press(kb.Home + kb.Enter)
	check("dialog", "U+001B[2J"+shown)
	p.press(kb.Escape)
	views := map[string][2]string{
		"Values":  {".tabs + * .value", shown},
		"History": {".event", "<img"},
		"Ledger":  {".tabs + * .card", "await approval"},
	}
	for tab, view := range views {
		p.click(".tabs a", tab)
		check(view[0], view[1])
	}

	s.stop()
	p.see("#trouble", "The sidecar is away")
	s.serve()
	_, err := s.operator.CancelWorkflow(t.Context(), &pb.CancelWorkflowRequest{WorkflowId: hostile})
	s.must(err)
	p.see(".heading .badge", "canceled")
	p.await(`!document.querySelector("#trouble p")`)

	eval[bool](p, "localStorage.clear(), true")
	p.see("#trouble", "lacks the launch token")
}

func TestLongWorkflowOpensAtItsNewestStepsAndFollowsThem(t *testing.T) {
	steps := 500
	if os.Getenv("STEPKEEP_LONG") == "1" {
		steps = 100_000
	}
	s := start(t)
	filled := make(chan error, 1)
	proceed := make(chan struct{})
	execute(s, "long", func(ctx context.Context) (any, error) {
		_, err := client.Map(ctx, "page", make([]int, steps), 64, func(ctx context.Context, _ int) (any, error) {
			return nil, client.Do(ctx, "fetch", nothing)
		})
		filled <- err
		return nil, client.Do(ctx, "last", func(ctx context.Context) error {
			select {
			case <-proceed:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
	})
	s.must(<-filled)
	p := s.open(token.Viewer)
	p.see("main", "Nothing needs you")
	began := time.Now()
	p.visit("#/workflow?id=long")
	p.see(".step", "page/")
	t.Logf("%d steps opened in %v, with %d elements", steps, time.Since(began), p.count("*"))
	p.see(".step:last-child:has(.open)", "last")
	if n := p.count(".step"); n > 300 {
		t.Errorf("%d steps are in the page", n)
	}
	close(proceed)
	p.see(".mark", "Completed")
	p.await(`document.querySelector(".rows").scrollTop > 0`)
	p.click("button", "Oldest")
	p.see(".pager", "Events 1 to 200 of")
	p.click("button", "Later")
	p.see(".pager", "Events 201 to 400 of")
}

func TestConsoleRefusesToServeOtherMachines(t *testing.T) {
	s := start(t)
	out, err := exec.Command("stepkeep", "console", "--addr", s.addr, "--listen", "0.0.0.0:0").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "only a loopback address") {
		t.Errorf("got %v: %s", err, out)
	}
}
