package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/token"
)

var closeChromium = func() {}

func TestMain(m *testing.M) {
	m.Run()
	closeChromium()
	if err := goleak.Find(); err != nil {
		panic(err)
	}
}

// chromium starts the one browser, in which each page is a tab.
var chromium = sync.OnceValues(func() (context.Context, error) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.StartTimeout(poll.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, free := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	closeChromium = func() { cancel(); free() }
	return ctx, chromedp.Do(ctx)
})

// A page is a console, and a tab that shows it. An exception in it, or anything that
// its security policy blocks, fails the test.
type page struct {
	*stack
	tab context.Context
}

func (s *stack) open(role token.Role) page {
	s.Helper()
	link, _ := s.spawn(role, "console", "--addr", s.addr)
	browser, err := chromium()
	s.must(err)
	tab, closeTab := chromedp.NewContext(browser)
	messages := chromedp.Console(tab)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Source == "security") {
				s.Errorf("the page reports: %v", m)
			}
		}
	})
	s.Cleanup(func() { closeTab(); listening.Wait() })
	p := page{s, tab}
	p.do(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(link))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	p.must(chromedp.Do(p.tab, steps...))
}

// eval gives the value of a script, in which each %s is the next argument as JSON.
func eval[T any](p page, script string, args ...any) T {
	p.Helper()
	literals := make([]any, len(args))
	for i, arg := range args {
		literal, err := json.Marshal(arg)
		p.must(err)
		literals[i] = literal
	}
	value, err := chromedp.Run(p.tab, chromedp.Evaluate[T](fmt.Sprintf(script, literals...)))
	p.must(err)
	return value
}

func (p page) await(script string, args ...any) {
	p.Helper()
	isTrue := func() bool { return eval[bool](p, "!!("+script+")", args...) }
	if !poll.Holds(isTrue) {
		p.Fatalf("never true: %s %q\nthe page reads:\n%s", script, args, eval[string](p, "document.body.innerText"))
	}
}

// find is a script for the first element that matches a selector and has a text in it.
// A dialog that has closed stays in the document for a moment, and does not count.
const find = `[...document.querySelectorAll(%s)].find((e) => !e.closest("dialog:not([open])") && e.textContent.includes(%s))`

func (p page) see(selector string, texts ...string) {
	p.Helper()
	for _, text := range texts {
		p.await(find, selector, text)
	}
}

// hurry is see, without waiting for the page's own next refresh.
func (p page) hurry(selector, text string) {
	p.Helper()
	p.await(find+` || !dispatchEvent(new Event("refresh"))`, selector, text)
}

func (p page) count(selector string) int {
	p.Helper()
	return eval[int](p, "document.querySelectorAll(%s).length", selector)
}

func (p page) visit(address string) {
	p.Helper()
	eval[string](p, "location.hash = %s", address)
}

// click presses the mouse on an element, once or several times in quick succession.
func (p page) click(selector, text string, more ...int) {
	p.Helper()
	// One script finds and measures it, as a refresh may replace it between two.
	p.await(`((e) => {
		e?.scrollIntoView({block: "nearest"});
		window.unclicked = e;
		e?.addEventListener("click", () => (window.unclicked = null));
		const r = e?.getClientRects()[0];
		return r ? (window.clickAt = [r.x + r.width / 2, r.y + r.height / 2]) : !dispatchEvent(new Event("refresh"));
	})(`+find+`)`, selector, text)
	at := eval[[2]float64](p, "window.clickAt")
	for _, n := range append([]int{1}, more...) {
		p.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(n)))
	}
	// A refresh that replaces it between press and release takes the click away.
	if eval[bool](p, "window.unclicked?.isConnected === false") {
		p.click(selector, text, more...)
	}
}

// tabTo presses Tab until the focus is on an element.
func (p page) tabTo(selector, text string) {
	p.Helper()
	p.see(selector, text)
	for range 30 {
		if eval[bool](p, "document.activeElement === "+find, selector, text) {
			return
		}
		p.press(kb.Tab)
	}
	p.Fatalf("Tab does not reach %s %q", selector, text)
}

func (p page) press(keys string) {
	p.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// confirm clicks the dialog's main button twice, and waits for what the page then says.
func (p page) confirm(notice string) {
	p.Helper()
	p.click("dialog [type=submit]", "", 2)
	p.see("#notice", notice)
	p.await(`!document.querySelector("dialog")`)
}
