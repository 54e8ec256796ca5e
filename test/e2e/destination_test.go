package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

// An effect is what one attempt of a step did at the destination.
type effect struct {
	client.StepInfo
	Workflow string
	// Process is the ID of the process that ran it.
	Process int
	// Deadline is when the attempt times out, if it does.
	Deadline time.Time
	Time     time.Time
	// Final is set once the destination wants no more work.
	Final bool
}

// receipt is different for every attempt.
func (e effect) receipt() string { return fmt.Sprintf("%s attempt %d", e.ID, e.Attempt) }

// A destination is a server that outlives agents and keeps every effect. It
// removes no duplicates.
type destination struct {
	url string

	mu      sync.Mutex
	done    []effect
	final   bool
	transit func() time.Duration
	holds   func(effect) bool
	release chan struct{}
}

func startDestination(t *testing.T) *destination {
	d := &destination{transit: func() time.Duration { return 0 }, holds: func(effect) bool { return false }, release: make(chan struct{})}
	mux := http.NewServeMux()
	for path, answer := range map[string]func(context.Context, effect) *effect{"/act": d.act, "/find": d.find} {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			var e effect
			if json.NewDecoder(r.Body).Decode(&e) == nil { // otherwise the agent died while sending it
				_ = json.NewEncoder(w).Encode(answer(r.Context(), e))
			}
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	d.url = server.URL
	return d
}

// act has its effect even if the agent has died meanwhile, but never past the
// deadline: that is what Timeout relies on.
func (d *destination) act(ctx context.Context, e effect) *effect {
	var transit time.Duration
	d.locked(func() { transit = d.transit() })
	time.Sleep(transit)

	d.mu.Lock()
	e.Time, e.Final = time.Now(), d.final
	if !e.Deadline.IsZero() && e.Time.After(e.Deadline) {
		d.mu.Unlock()
		return nil
	}
	d.done = append(d.done, e)
	held, release := d.holds(e), d.release
	d.mu.Unlock()
	if held {
		select {
		case <-release:
		case <-ctx.Done():
		}
	}
	return &e
}

func (d *destination) find(_ context.Context, asked effect) *effect {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.IndexFunc(d.done, func(e effect) bool { return e.IdempotencyKey == asked.IdempotencyKey }); i >= 0 {
		return new(d.done[i])
	}
	return nil
}

func (d *destination) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// hold leaves the matching effects unanswered until release is closed, which
// stops an agent between an effect and its record.
func (d *destination) hold(matches func(effect) bool) { d.locked(func() { d.holds = matches }) }

func (d *destination) holdFirstAttempts() { d.hold(func(e effect) bool { return e.Attempt == 1 }) }

func (d *destination) all() (all []effect) {
	d.locked(func() { all = slices.Clone(d.done) })
	return all
}

func (d *destination) effects(step string) []effect {
	return slices.DeleteFunc(d.all(), func(e effect) bool { return e.ID != step })
}

// attempts returns the numbers of the attempts of a step that had an effect.
func (d *destination) attempts(step string) (numbers []int) {
	for _, e := range d.effects(step) {
		numbers = append(numbers, e.Attempt)
	}
	return numbers
}

// callDestination is the agent's side. The effect is nil if there is none.
func callDestination(ctx context.Context, path string) (e *effect, err error) {
	deadline, _ := ctx.Deadline()
	body, err := json.Marshal(effect{
		StepInfo: client.Step(ctx),
		Workflow: client.WorkflowID(ctx),
		Process:  os.Getpid(),
		Deadline: deadline,
	})
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv(destinationVariable)+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&e)
	return e, err
}

// act is the body of a step that has one effect, and returns its receipt.
func act(ctx context.Context) (string, error) {
	e, err := callDestination(ctx, "/act")
	if err != nil {
		return "", err
	}
	return e.receipt(), nil
}

// guard returns the options for a step that is "plain", "guarded" or "reconciled".
func guard(kind string) []client.StepOption {
	return map[string][]client.StepOption{
		"guarded": {client.AtMostOnce()},
		"reconciled": {client.Reconcile(func(ctx context.Context) (string, bool, error) {
			e, err := callDestination(ctx, "/find")
			if e == nil {
				return "", false, err
			}
			return e.receipt(), true, err
		})},
	}[kind]
}
