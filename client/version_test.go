package client_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

func TestAnotherVersionIsRefusedUnlessItUpgrades(t *testing.T) {
	f := start(t)
	workflow := func(ctx context.Context) {
		equal(t, "the started version", client.StartedVersion(ctx), "1")
		ok(t, client.Do(ctx, "first", nothing))
	}
	f.partly(workflow, client.Version("1"))
	f.Signal(id, "go", nil)
	upgradedAfter := f.workflow().GetSequence()
	wantIs(t, f.execute(forbidden(t), client.Version("2")), client.ErrMismatch, `"1"`, `"2"`)
	wantIs(t, f.execute(forbidden(t)), client.ErrMismatch)
	f.wantState(pending)
	f.partly(workflow, client.Version("2"), client.UpgradeFrom("0", "1"))
	wantIs(t, f.execute(forbidden(t), client.Version("1")), client.ErrMismatch)
	must(t, f.execute(func(ctx context.Context) error {
		workflow(ctx)
		return client.Do(ctx, "second", nothing)
	}, client.Version("2")))
	must(t, f.execute(forbidden(t), client.Version("3")))

	for _, e := range f.events() {
		equal(t, fmt.Sprint("the version of event ", e.GetSequence()), e.GetVersion(), map[bool]string{true: "1", false: "2"}[e.GetSequence() <= upgradedAfter])
	}
	equal(t, "the started version outside a workflow", client.StartedVersion(t.Context()), "")
}

func TestAWorkerGetsOnlyTheVersionsThatItAccepts(t *testing.T) {
	f := start(t)
	register := func(w *client.Worker, version string, upgradeFrom ...string) {
		client.Register(w, "job", func(ctx context.Context, _ any) (string, error) {
			return version + " after " + client.StartedVersion(ctx), nil
		}, client.Version(version), client.UpgradeFrom(upgradeFrom...))
	}
	wantRun := func(workflowID, want string) {
		t.Helper()
		got, err := client.Await[string](t.Context(), f.Client(), workflowID)
		must(t, err)
		equal(t, "the code that ran", got, want)
	}
	f.partly(func(context.Context) {}, client.Name("job"), client.Version("1"))
	w := client.NewWorker(f.Client())
	register(w, "2")
	register(w, "3")
	serveOn(t, w)
	for _, version := range []string{"3", "2"} {
		must(t, f.Client().Start(t.Context(), "job", version, nil, client.Version(version)))
		wantRun(version, version+" after "+version)
	}
	must(t, f.Client().Start(t.Context(), "job", "any", nil))
	must(t, f.await("any"))
	f.wantState(pending)
	equal(t, "no_worker", f.workflow().GetNoWorker(), true)

	w = client.NewWorker(f.Client())
	register(w, "4", "1")
	serveOn(t, w)
	wantRun(id, "4 after 1")
}
