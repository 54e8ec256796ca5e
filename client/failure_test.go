package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stepkeep/stepkeep/client"
)

var errDeclined = client.RegisterError("declined", errors.New("card declined"))

type httpError struct{ status int }

func (e *httpError) Error() string     { return fmt.Sprint("HTTP ", e.status) }
func (e *httpError) ErrorCode() string { return fmt.Sprint("http_", e.status) }

func TestAnErrorIsTheSameOnTheFirstRunAndOnAReplay(t *testing.T) {
	f := start(t)
	cases := []struct {
		err  error
		want client.StepError
	}{
		{errBoom, client.StepError{Message: "boom"}},
		{errors.New(""), client.StepError{}},
		{fmt.Errorf("visa: %w", errDeclined), client.StepError{Code: "declined", Message: "visa: card declined"}},
		{client.NotDone(errors.Join(errDeclined)), client.StepError{Code: "declined", Message: "card declined"}},
		{fmt.Errorf("get: %w", &httpError{503}), client.StepError{Code: "http_503", Message: "get: HTTP 503"}},
		{client.NewError("quota", "spent", map[string]int{"left": 0}), client.StepError{Code: "quota", Message: "spent", Details: json.RawMessage(`{"left":0}`)}},
		{errors.New("a\x00b\xffc\xe2\x82"), client.StepError{Message: "a\x00b\uFFFDc\uFFFD"}},
		{client.NewError("a\nb\xff", "odd code", nil), client.StepError{Code: "a\uFFFDb\uFFFD", Message: "odd code"}},
		{context.Canceled, client.StepError{Message: "context canceled"}}, // of some other context
	}
	var count counter
	f.twice(func(ctx context.Context) {
		for i, c := range cases {
			c.want.Step = fmt.Sprint(i)
			err := client.Do(ctx, c.want.Step, count.then(c.err))
			got := as[*client.StepError](t, err)
			equal(t, "the error", client.StepError{Step: got.Step, Code: got.Code, Message: got.Message, Details: got.Details}, c.want)
			equal(t, "whether it matches the sentinel", errors.Is(err, errDeclined), c.want.Code == "declined")
			equal(t, "whether it matches a sentinel with no code", errors.Is(err, errBoom), errors.Is(c.err, errBoom))
			equal(t, "whether it counts as a cancellation", errors.Is(err, context.Canceled), false)
		}
	})
	count.want(t, len(cases))
	equal(t, "the number of listed steps", len(f.stepIDs()), len(cases))
}

func TestAnErrorPastTheLimitsIsCutAndStillRecorded(t *testing.T) {
	f := start(t)
	long := strings.Repeat("é", 1<<20)
	var count counter
	f.twice(func(ctx context.Context) {
		e := as[*client.StepError](t, client.Do(ctx, "long", count.then(client.NewError(long, long, nil))))
		if len(e.Code) > 256 || len(e.Message) > 16<<10 || !utf8.ValidString(e.Code+e.Message) || !strings.HasSuffix(e.Message, "é...") {
			t.Errorf("a code of %d bytes and a message of %d, which ends in %q", len(e.Code), len(e.Message), e.Message[len(e.Message)-9:])
		}
		wantSays(t, client.Do(ctx, "details", count.then(client.NewError("c", "spent", long))), "spent", "details were left out", "65536")
		wantSays(t, client.Do(ctx, "details", count.then(client.NewError("c", "spent", nothing))), "spent", "details were left out")
	})
	count.want(t, 3)
}

func TestACodeAndItsDetailsRiseThroughParentsToTheWorkflow(t *testing.T) {
	f := start(t)
	for range 2 {
		err := f.execute(func(ctx context.Context) error {
			return client.Do(ctx, "parent", func(ctx context.Context) error {
				return client.Do(ctx, "child", new(counter).then(client.NewError("declined", "no", []int{51})))
			})
		})
		wantIs(t, err, errDeclined)
		equal(t, "the details", string(as[*client.WorkflowError](t, err).Details), "[51]")
		equal(t, "the step", as[*client.StepError](t, err).Step, "parent")
	}
}

func TestRegisterErrorPanicsOnABadCode(t *testing.T) {
	for _, code := range []string{"", "a\n"} {
		if recovered(func() { _ = client.RegisterError(code, errBoom) }) == nil {
			t.Errorf("the code %q was taken", code)
		}
	}
}
