package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepkeep/stepkeep/client"
)

const (
	workflowID = "harness"
	objective  = "make the tests of package stats pass"
)

// A Model does the thinking. For a real one, send the Brief as JSON, and ask for the
// answer as JSON too. Each call is a step, so a recorded answer is not paid for again.
type Model interface {
	// Manage picks the test to work on next, out of Brief.Failing.
	Manage(ctx context.Context, b Brief) (test string, err error)
	// Execute returns an edit that should make the test pass.
	Execute(ctx context.Context, b Brief, test string) (Edit, error)
}

// A Brief is the model's whole context. Of a try that was rewound it has only the note.
type Brief struct {
	Objective string            `json:"objective"`
	Log       []string          `json:"log"`
	Failing   []string          `json:"failing"`
	Files     map[string]string `json:"files"`
	Notes     []string          `json:"notes"`
}

// An Edit gives files a new content, or with none deletes them.
type Edit struct {
	Files map[string]string `json:"files"`
	// Claim is what the model says that it has done. It proves nothing.
	Claim string `json:"claim"`
}

// progress is what one round passes to the next. It is a claim until it is audited.
type progress struct {
	Passing []string `json:"passing"`
	Log     []string `json:"log"`
}

var errBadAnswer = client.RegisterError("bad_answer", errors.New("the answer cannot be used"))

type harness struct {
	model  Model
	module module
	say    func(role, text string)
}

func (h harness) run(ctx context.Context, c *client.Client) (progress, error) {
	// go test is slow, so that many kills can land in one step without its being their cause.
	return client.Execute(ctx, c, workflowID, h.workflow, client.WorkflowInput(h.module), client.MaxCrashes(20))
}

func (h harness) workflow(ctx context.Context) (progress, error) {
	err := client.DeclarePlan(ctx, objective,
		client.Planned{Name: "round", Type: client.StateCommit, Evidence: []string{"tests"}})
	if err != nil {
		return progress{}, err
	}
	if err := client.Do(ctx, "create", func(context.Context) error { return h.module.create() }); err != nil {
		return progress{}, err
	}

	// After each round, Loop saves the progress and the files together, and audits them.
	result, err := client.Loop(ctx, "round", progress{}, h.round,
		client.Workspace(string(h.module)), client.Audit(h.audit, client.Retry(client.RetryPolicy{})))
	if failed, ok := errors.AsType[*client.StepError](err); ok && (errors.Is(err, client.ErrRejected) || errors.Is(err, errBadAnswer)) {
		// Both go back, and Execute calls this function again. The fourth rewind to
		// one checkpoint is refused, which fails the workflow.
		h.say("rewind", "files and context go back to the last trusted checkpoint")
		return progress{}, client.Rewind(ctx, client.Trusted, failed.Message)
	}
	return result, err
}

// round has the model pick a test and edit the files. The harness, not the model, says when all is done.
func (h harness) round(ctx context.Context, p progress) (_ progress, done bool, _ error) {
	files, err := client.Run(ctx, "read", func(context.Context) (map[string]string, error) { return h.module.read() })
	if err != nil {
		return p, false, err
	}
	failing := slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return slices.Contains(p.Passing, test) })
	b := Brief{Objective: objective, Log: p.Log, Failing: failing, Files: files, Notes: client.Notes(ctx)}

	test, err := client.Run(ctx, "manage", func(ctx context.Context) (string, error) {
		test, err := h.model.Manage(ctx, b)
		if err != nil {
			return "", err
		} else if !slices.Contains(failing, test) {
			return "", fmt.Errorf("%w: %q is not one of %q", errBadAnswer, test, failing)
		}
		h.say("manage", fmt.Sprintf("round %d: make %s pass (notes from rewinds: %d)", len(p.Log)+1, test, len(b.Notes)))
		return test, nil
	}, client.Input(b))
	if err != nil {
		return p, false, err
	}

	edit, err := client.Run(ctx, "execute", func(ctx context.Context) (Edit, error) {
		edit, err := h.model.Execute(ctx, b, test)
		if err == nil {
			h.say("execute", fmt.Sprintf("the model says %q", edit.Claim))
		}
		return edit, err
	}, client.Input([]any{b, test}))
	if err != nil {
		return p, false, err
	}

	// The edit is on record before a file changes, so one that is cut off is just applied again.
	err = client.Do(ctx, "apply", func(context.Context) error {
		return h.module.apply(edit, func(change string) { h.say("execute", change) })
	})
	return progress{append(p.Passing, test), append(p.Log, edit.Claim)}, len(failing) == 1, err
}

func (h harness) audit(ctx context.Context, p progress) (client.Finding, error) {
	h.say("audit", fmt.Sprintf("checking %v", p.Passing))
	found, err := audit(ctx, h.module, p.Passing)
	if err == nil && found.Passed {
		h.say("audit", "verified")
	} else if err == nil {
		h.say("audit", fmt.Sprintf("REJECTED: %q", found.Reason))
	}
	return found, err
}
