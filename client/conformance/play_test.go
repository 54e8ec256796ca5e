package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience ends a scenario that hangs. It times nothing.
const patience = 3 * time.Minute

// A play is one scenario on its way through one or two agents.
type play struct {
	*lab
	scenario
	first, second sdk
	id, dir       string
	ctx           context.Context
	stop          context.CancelFunc
	// failures has room for the first few.
	failures chan error
	frames   sync.WaitGroup

	mu        sync.Mutex
	over      bool
	calls     int
	callbacks []callback
	reached   map[*statement]int
	checked   map[*statement]bool
	passes    int
	bodies    []string
	keys      map[string]any
	meetings  map[any]int
}

// A callback is a function that has been handed to an agent, as a field of a call.
type callback struct {
	function
	verb, field string
}

// A frame is one run of a function in an agent, or one call from the script.
type frame struct {
	agent *agent
	id    string
	inbox chan report
	seen  object
}

var (
	// errRaise ends a function with the error of its last call.
	errRaise = errors.New("the function passes an error on")
	// errGone means that the function is no longer running in its agent.
	errGone = errors.New("the function is gone")
)

func (l *lab) play(t *testing.T, sc scenario, first, second sdk) {
	l.plays++
	p := &play{
		lab: l, scenario: sc, first: first, second: second, id: fmt.Sprintf("w%d", l.plays), dir: t.TempDir(),
		reached: map[*statement]int{}, checked: map[*statement]bool{}, keys: map[string]any{}, meetings: map[any]int{}, failures: make(chan error, 4),
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	p.ctx, p.stop = ctx, cancel
	if _, err := p.run(&frame{}, sc.Script); err != nil {
		p.fail(err)
	}
	p.mu.Lock()
	p.over = true
	p.mu.Unlock()
	p.frames.Wait()
	for len(p.failures) > 0 {
		t.Error(<-p.failures)
	}
	if t.Failed() {
		t.Fatal(l.killAgents())
	}
	slices.Concat(sc.Workflow, sc.Script).each(func(s *statement) {
		if s.expects() && !p.checked[s] {
			t.Errorf("%s: what it expects was never seen", s.where)
		}
	})
}

// fail stops the play. Whatever is cut short by that has nothing to add.
func (p *play) fail(err error) {
	if !errors.Is(err, context.Canceled) {
		select {
		case p.failures <- err:
		default:
		}
	}
	p.stop()
}

func (s *statement) has(field string) bool {
	_, has := s.fields[field]
	return has
}

func (s *statement) expects() bool {
	return s.has("want") || s.has("error") || actions[s.verb] != nil
}

// run plays statements until one ends the function, which it returns.
func (p *play) run(f *frame, statements function) (end *statement, _ error) {
	for _, s := range statements {
		if s.has("when") && like("", f.seen, s.fields["when"]) != nil {
			continue
		}
		var err error
		if s.verb == "return" || s.verb == "fail" {
			return s, nil
		} else if action := actions[s.verb]; action == nil {
			err = p.call(f, s)
		} else if err = action(p, f, p.expand(s.name), p.expand(s.fields).(object)); err == nil {
			p.locked(func() { p.checked[s] = true })
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.where, err)
		}
	}
	return nil, nil
}

func (p *play) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// expand fills in what a scenario cannot spell out.
func (p *play) expand(v any) any {
	names := strings.NewReplacer("$id", p.id, "$dir", p.dir)
	return rewrite("", v, func(_ string, v any) any {
		if text, ok := v.(string); ok {
			return names.Replace(text)
		} else if members, _ := v.(object); members["$repeat"] != nil {
			times, _ := members["times"].(json.Number).Int64() // a wrong count fails the scenario
			then, _ := members["then"].(string)
			return strings.Repeat(members["$repeat"].(string), int(times)) + then
		}
		return v
	})
}

// enter starts to play a function that an SDK has called.
func (p *play) enter(f *frame, r report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.over {
		return
	} else if r.Enter < 0 || r.Enter > len(p.callbacks) {
		p.fail(fmt.Errorf("the agent entered function %d, which no call awaits", r.Enter))
		return
	}
	c := p.callbacks[r.Enter-1]
	if c.verb == "execute" {
		p.passes++
	}
	f.seen = object{"pass": p.passes}
	maps.Copy(f.seen, r.Seen)
	if c.verb == "run" || c.field == "audit" {
		p.noteBody(c.field, f.seen)
	}
	p.frames.Go(func() {
		order := object{"frame": f.id, "call": "return", "name": nil}
		switch end, err := p.run(f, c.function); {
		case errors.Is(err, errGone):
			return
		case errors.Is(err, errRaise):
			order["call"] = "raise"
		case err != nil:
			p.fail(err)
			return
		case end != nil:
			order["call"], order["name"] = end.verb, p.expand(end.name)
		}
		f.agent.send(order)
	})
}

// noteBody is called with the mutex held.
func (p *play) noteBody(field string, seen object) {
	id, attempt, key := fmt.Sprint(seen["step"]), fmt.Sprint(seen["attempt"]), seen["key"]
	entry := id
	if field == "reconcile" {
		entry = "reconcile " + id
	}
	if attempt != "1" {
		entry += " @" + attempt
	}
	if earlier, known := p.keys[id]; known && entry != id && key != earlier {
		p.fail(fmt.Errorf("%s has the idempotency key %v, but its first attempt had %v", entry, key, earlier))
	}
	p.bodies, p.keys[id] = append(p.bodies, entry), key
}

// driverFields are those of a call that its agent does not get.
var driverFields = []string{"agent", "when", "meanwhile", "want", "error", "raise"}

func (p *play) order(s *statement) object {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reached[s]++
	hand := func(field string, f function) int {
		p.callbacks = append(p.callbacks, callback{f, s.verb, field})
		return len(p.callbacks)
	}
	order := object{"call": s.verb, "name": p.expand(s.name)}
	if !s.has("body") && s.verb == "execute" {
		order["body"] = hand("body", p.Workflow)
	} else if !s.has("body") && s.verb == "run" {
		order["body"] = hand("body", nil)
	}
	for field, v := range s.fields {
		switch v := v.(type) {
		case function:
			order[field] = hand(field, v)
		case []function:
			var branches []int
			for _, f := range v {
				branches = append(branches, hand(field, f))
			}
			order[field] = branches
		default:
			order[field] = p.expand(v)
		}
	}
	for _, field := range driverFields {
		delete(order, field)
	}
	return order
}

// outside returns a frame for one call that is made outside any workflow.
func (p *play) outside(s *statement) (*frame, error) {
	who := p.first
	if s.fields["agent"] == "second" {
		who = p.second
	}
	a, err := p.agent(who, p)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
	return a.open(fmt.Sprintf("%s.%d", p.id, p.calls)), nil
}

// call has an agent make a call, and checks the outcome.
func (p *play) call(f *frame, s *statement) (err error) {
	order := p.order(s)
	outside := f.agent == nil || s.has("agent")
	if outside {
		f, err = p.outside(s)
		if err != nil {
			return err
		}
		order["outside"] = true
	}
	order["frame"] = f.id
	f.agent.send(order)

	var first bool
	p.locked(func() { first = p.reached[s] == 1 })
	if meanwhile, ok := s.fields["meanwhile"].(function); ok && first {
		// An outcome that comes too early says more than the wait that it spoils.
		if _, err := p.run(&frame{}, meanwhile); err != nil && len(f.inbox) > 0 {
			return fmt.Errorf("it gave %+v; %w", <-f.inbox, err)
		} else if err != nil {
			return err
		}
	}

	var r report
	select {
	case r = <-f.inbox:
	case <-f.agent.dead:
		if err := p.ctx.Err(); err != nil { // it died by itself, which has been reported
			return err
		}
		r = report{Left: !outside, Error: object{"kind": "killed"}}
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
	if r.Left {
		return errGone
	}
	return p.judge(s, r, outside)
}

// halts are the kinds of error that a function passes on unless it expects them.
var halts = []any{"uncertain", "mismatch", "parked", "lease_lost", "canceled", "suspended", "rewound", "interrupted"}

func (p *play) judge(s *statement, r report, outside bool) (err error) {
	switch {
	case r.Error == nil && s.has("error"):
		err = fmt.Errorf("it gave the value %.400s, want the error %.400s", encode(r.Value), encode(s.fields["error"]))
	case r.Error == nil && s.has("want"):
		err = equal("its value", r.Value, p.expand(s.fields["want"]))
	case r.Error != nil && s.has("error"):
		err = like("its error", r.Error, p.expand(s.fields["error"]))
	case r.Error != nil:
		err = errors.New("it failed")
	}
	switch {
	case err != nil && !outside && slices.Contains(halts, r.Error["kind"]):
		return errRaise
	case err != nil && r.Error != nil:
		return fmt.Errorf("%w; the error is %.1000s", err, encode(r.Error))
	case err != nil:
		return err
	}
	p.locked(func() { p.checked[s] = true })
	if s.has("raise") {
		return errRaise
	}
	return nil
}
