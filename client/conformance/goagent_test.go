package conformance

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

// goAgentArgument makes the test binary the agent of the Go SDK.
const goAgentArgument = "agent"

type goAgent struct {
	c *client.Client

	mu      sync.Mutex
	entered int
	frames  map[string]chan order
	reports *json.Encoder
}

// An order is a line from the driver.
type order object

func (o order) has(field string) bool    { _, has := o[field]; return has }
func (o order) text(field string) string { s, _ := o[field].(string); return s }
func (o order) part(field string) order  { p, _ := o[field].(object); return p }
func (o order) list(field string) []any  { l, _ := o[field].([]any); return l }

func (o order) number(field string) float64 {
	n, _ := strconv.ParseFloat(string(encode(o[field])), 64) // one that is left out is 0
	return n
}

func (o order) seconds(field string) time.Duration {
	return time.Duration(o.number(field) * float64(time.Second))
}

func (o order) texts(field string) (texts []string) {
	for _, text := range o.list(field) {
		texts = append(texts, text.(string))
	}
	return texts
}

func (o order) value(field string) any {
	if special := o.part(field); special.has("$unencodable") {
		return math.NaN()
	} else if special.has("$bytes") {
		b, _ := base64.StdEncoding.DecodeString(special.text("$bytes")) // a slip fails the scenario
		return b
	}
	return o[field]
}

func serveGoAgent() {
	c, err := client.Dial("")
	if err != nil {
		log.Fatal(err)
	}
	a := &goAgent{c: c, frames: map[string]chan order{}, reports: json.NewEncoder(os.Stdout)}
	orders := json.NewDecoder(os.Stdin)
	orders.UseNumber()
	for {
		var o order
		if orders.Decode(&o) != nil {
			return
		}
		if o.has("outside") {
			go func() { _ = a.obey(context.Background(), o) }() // it has reported the error
			continue
		}
		a.mu.Lock()
		a.frames[o.text("frame")] <- o
		a.mu.Unlock()
	}
}

func (a *goAgent) report(r object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.reports.Encode(r); err != nil {
		panic(err)
	}
}

// enter is the whole of every function that the SDK is given.
func (a *goAgent) enter(ctx context.Context, function, argument any) (_ any, last error) {
	inbox := make(chan order, 1)
	a.mu.Lock()
	a.entered++
	id := strconv.Itoa(a.entered)
	a.frames[id] = inbox
	a.mu.Unlock()
	step := client.Step(ctx)
	a.report(object{"frame": id, "enter": function, "seen": object{
		"argument": argument, "step": step.ID, "attempt": step.Attempt, "key": step.IdempotencyKey, "notes": append([]string{}, client.Notes(ctx)...),
	}})
	for {
		switch o := <-inbox; o.text("call") {
		case "return":
			return o.value("name"), nil
		case "fail":
			return nil, failure(o.part("name"))
		case "raise":
			return nil, last
		default:
			last = a.obey(ctx, o)
		}
	}
}

func (a *goAgent) function(function any) func(context.Context) (any, error) {
	return func(ctx context.Context) (any, error) { return a.enter(ctx, function, nil) }
}

func (a *goAgent) functionOf(function any) func(context.Context, any) (any, error) {
	return func(ctx context.Context, argument any) (any, error) { return a.enter(ctx, function, argument) }
}

func (a *goAgent) obey(ctx context.Context, o order) error {
	v, err := a.call(ctx, o)
	if b, ok := v.([]byte); ok {
		v = object{"$bytes": b}
	}
	if err != nil {
		a.report(object{"frame": o["frame"], "error": describe(err)})
	} else {
		a.report(object{"frame": o["frame"], "value": v})
	}
	return err
}

func failure(o order) error {
	err := errors.New(o.text("message"))
	if o.has("code") {
		err = client.NewError(o.text("code"), o.text("message"), o["details"])
	}
	if o.has("aborted") {
		err = fmt.Errorf("%w: %w", err, context.Canceled)
	}
	if o.has("permanent") {
		err = client.Permanent(err)
	}
	if o.has("retry_after") {
		err = client.RetryAfter(err, o.seconds("retry_after"))
	}
	if o.has("not_done") {
		err = client.NotDone(err)
	}
	return err
}

func describe(err error) object {
	if e, ok := errors.AsType[*client.WorkflowError](err); ok {
		return object{"kind": "workflow", "code": e.Code, "message": e.Message, "details": e.Details}
	}
	if e, ok := errors.AsType[*client.StepError](err); ok {
		return object{"kind": "step", "step": e.Step, "code": e.Code, "message": e.Message, "details": e.Details}
	}
	for _, k := range []struct {
		kind     string
		sentinel error
	}{
		{"uncertain", client.ErrUncertain}, {"mismatch", client.ErrMismatch}, {"parked", client.ErrParked}, {"lease_lost", client.ErrLeaseLost},
		{"canceled", client.ErrCanceled}, {"suspended", client.ErrSuspended}, {"rewound", client.ErrRewound}, {"interrupted", context.Canceled},
		{"busy", client.ErrBusy}, {"conflict", client.ErrConflict}, {"invalid", client.ErrInvalid}, {"timeout", errOwnTimeout},
		{"interrupted", context.DeadlineExceeded},
	} {
		if errors.Is(err, k.sentinel) {
			return object{"kind": k.kind, "message": err.Error()}
		}
	}
	return object{"kind": "other", "message": err.Error()}
}
