package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
)

// call is the Go agent's side of the table of calls in README.md.
func (a *goAgent) call(ctx context.Context, o order) (any, error) {
	if !o.has("within") {
		return a.callPlainly(ctx, o)
	}
	ctx, cancel := context.WithTimeout(ctx, o.seconds("within"))
	defer cancel()
	v, err := a.callPlainly(ctx, o)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		return nil, errOwnTimeout
	}
	return v, err
}

var errOwnTimeout = errors.New("the workflow's own timeout has passed")

// all runs steps in goroutines.
func (a *goAgent) all(ctx context.Context, o order) (any, error) {
	results := make([]any, len(o.list("name")))
	var g errgroup.Group
	for i, step := range o.list("name") {
		step := order(step.(object))
		g.Go(func() (err error) {
			results[i], err = client.Run(ctx, step.text("name"), a.function(o.list("branches")[i]), given(step, "input", client.Input(step["input"]))...)
			return err
		})
	}
	return results, g.Wait()
}

func (a *goAgent) callPlainly(ctx context.Context, o order) (any, error) {
	switch name := o.text("name"); o.text("call") {
	case "all":
		return a.all(ctx, o)
	case "execute":
		return client.Execute(ctx, a.c, name, a.function(o["body"]), workflowOptions(o)...)
	case "run":
		if o.has("bytes") {
			return runAs[[]byte](ctx, a, o)
		}
		return runAs[any](ctx, a, o)
	case "scope":
		return a.enter(client.Scope(ctx, name), o["body"], nil)
	case "map":
		return client.Map(ctx, name, o.list("items"), int(o.number("limit")), a.functionOf(o["body"]))
	case "race":
		var branches []func(context.Context) (any, error)
		for _, branch := range o.list("branches") {
			branches = append(branches, a.function(branch))
		}
		winner, result, err := client.Race(ctx, name, branches...)
		return object{"winner": winner, "result": result}, err
	case "now":
		now, err := client.Now(ctx)
		return now.UnixMilli(), err
	case "new_id":
		return client.NewID(ctx)
	case "block":
		time.Sleep(o.seconds("name"))
		return nil, nil
	case "spend":
		return nil, client.Spend(ctx, name, o.number("amount"))
	case "sleep":
		return nil, client.Sleep(ctx, name, o.seconds("seconds"))
	case "receive":
		return client.Receive[any](ctx, name, o.seconds("timeout"))
	case "signal":
		return nil, a.c.Signal(ctx, o.text("workflow_id"), name, o["value"], client.DedupID(o.text("dedup_id")))
	case "request_approval":
		decision, err := client.RequestApproval(ctx, name, o["action"], given(o, "expires_in", client.ExpiresIn(o.seconds("expires_in")))...)
		return object{"by": decision.By, "reason": decision.Reason}, err
	case "ask":
		return client.Ask[any](ctx, name, o["question"])
	case "child":
		child, err := client.StartChild[any](ctx, name, o.text("workflow_name"), o["input"], given(o, "id", client.ChildID(o.text("id")))...)
		if err != nil {
			return nil, err
		}
		return child.Await(ctx)
	case "start":
		return nil, a.c.Start(ctx, o.text("workflow_name"), name, o["input"])
	case "await":
		return client.Await[any](ctx, a.c, name)
	case "serve":
		return nil, a.serve(ctx, o)
	case "plan":
		return nil, client.DeclarePlan(ctx, name, client.Planned{Name: o.text("checkpoint"), Evidence: o.texts("evidence")})
	case "checkpoint":
		mark, err := client.Checkpoint(ctx, name, o["state"], a.checkpointOptions(o)...)
		return object{"number": mark.Number, "notes": append([]string{}, mark.Notes...)}, err
	case "loop":
		return client.Loop(ctx, name, o["state"], func(ctx context.Context, state any) (any, bool, error) {
			v, err := a.enter(ctx, o["body"], state)
			turn, _ := v.(object)
			return turn["state"], turn["done"] == true, err
		}, a.checkpointOptions(o)...)
	case "checkpoints":
		found, err := client.Checkpoints(ctx)
		return each(found, func(c client.CheckpointInfo) any { return object{"number": c.Number, "name": c.Name, "trust": c.Trust} }), err
	case "rewind":
		return nil, client.Rewind(ctx, name, o.text("note"), slices.Concat(
			[]client.RewindOption{client.Keep(o.texts("keep")...), client.Redo(o.texts("redo")...)},
			given(o, "max_rewinds", client.MaxRewinds(int(o.number("max_rewinds")))))...)
	case "memory":
		return a.memory(ctx, o)
	}
	return nil, fmt.Errorf("there is no call %q", o["call"])
}

// given returns the option if the order has its field.
func given[Option any](o order, field string, option Option) []Option {
	if !o.has(field) {
		return nil
	}
	return []Option{option}
}

func each[T any](all []T, describe func(T) any) []any {
	described := []any{}
	for _, one := range all {
		described = append(described, describe(one))
	}
	return described
}

func workflowOptions(o order) []client.WorkflowOption {
	opts := slices.Concat(
		given(o, "workflow_name", client.Name(o.text("workflow_name"))),
		given(o, "input", client.WorkflowInput(o["input"])),
		given(o, "lease_ttl", client.LeaseTTL(o.seconds("lease_ttl"))),
		given(o, "no_wait", client.NoWait()),
		given(o, "resume_failed", client.ResumeFailed()),
		given(o, "version", client.Version(o.text("version"))),
		given(o, "removed", client.Removed(o.texts("removed")...)),
		given(o, "upgrade_from", client.UpgradeFrom(o.texts("upgrade_from")...)))
	for from := range o.part("renamed") {
		opts = append(opts, client.Renamed(from, o.part("renamed").text(from)))
	}
	for unit := range o.part("budgets") {
		opts = append(opts, client.Budget(unit, o.part("budgets").number(unit)))
	}
	return opts
}

func runAs[T any](ctx context.Context, a *goAgent, o order) (any, error) {
	retry := client.RetryPolicy{MaxAttempts: int(o.part("retry").number("max_attempts")), InitialDelay: o.part("retry").seconds("initial_delay")}
	return client.Run(ctx, o.text("name"), func(ctx context.Context) (T, error) {
		v, err := a.enter(ctx, o["body"], nil)
		result, _ := v.(T)
		return result, err
	}, slices.Concat(
		given(o, "input", client.Input(o.value("input"))),
		given(o, "at_most_once", client.AtMostOnce()),
		given(o, "retry", client.Retry(retry)),
		given(o, "timeout", client.Timeout(o.seconds("timeout"))),
		given(o, "approval", client.RequireApproval(o.part("approval")["action"])),
		given(o, "review", client.RequireReview()),
		given(o, "reconcile", client.Reconcile(func(ctx context.Context) (T, bool, error) {
			v, err := a.enter(ctx, o["reconcile"], nil)
			answer, _ := v.(object)
			result, _ := answer["result"].(T)
			return result, answer["happened"] == true, err
		})))...)
}

func (a *goAgent) serve(ctx context.Context, o order) error {
	w := client.NewWorker(a.c, given(o, "idle_time", client.IdleTime(o.seconds("idle_time")))...)
	client.Register(w, o.text("name"), a.functionOf(o["workflow"]))
	serving, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() { served <- w.Serve(serving) }()
	_, err := a.enter(ctx, o["body"], nil)
	stop()
	return errors.Join(err, <-served)
}

func (a *goAgent) checkpointOptions(o order) []client.CheckpointOption {
	return slices.Concat(
		given(o, "workspace", client.Workspace(o.text("workspace"))),
		given(o, "audit", client.Audit(func(ctx context.Context, state any) (found client.Finding, _ error) {
			v, err := a.enter(ctx, o["audit"], state)
			if err != nil {
				return found, err
			}
			err = json.Unmarshal(encode(v), &found)
			return found, err
		})))
}

func (a *goAgent) memory(ctx context.Context, o order) (any, error) {
	m, key := a.c.Memory(o.text("namespace")), o.text("key")
	opts := given(o, "if_version", client.IfVersion(int64(o.number("if_version"))))
	list := m.History
	switch o.text("name") {
	case "put":
		return m.Put(ctx, key, o["value"], opts...)
	case "delete":
		return m.Delete(ctx, key, opts...)
	case "revert":
		return m.Revert(ctx, key, int64(o.number("to")), opts...)
	case "get":
		var value any
		version, err := m.Get(ctx, key, &value)
		if errors.Is(err, client.ErrNotFound) {
			return nil, nil
		}
		return object{"version": version, "value": value}, err
	case "list":
		list = m.List
	}
	found, err := list(ctx, key)
	return each(found, func(v client.MemoryVersion) any {
		return object{"key": v.Key, "version": v.Version, "deleted": v.Deleted}
	}), err
}
