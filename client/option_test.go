package client_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

func TestOptionsAreRefusedWhereTheyMeanNothing(t *testing.T) {
	f := start(t)
	options := map[string]client.WorkflowOption{
		"Name": client.Name("job"), "WorkflowInput": client.WorkflowInput(1), "Label": client.Label("k", "v"), "LeaseTTL": client.LeaseTTL(day),
		"MaxCrashes": client.MaxCrashes(2), "NoWait": client.NoWait(), "ResumeFailed": client.ResumeFailed(), "Version": client.Version("1"),
		"UpgradeFrom": client.UpgradeFrom("0"), "Budget": client.Budget("usd", 1), "StartAt": client.StartAt(time.Now()),
		"ChildID": client.ChildID("child"), "Detached": client.Detached(),
	}
	done, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, f.execute(func(ctx context.Context) error {
		for name, opt := range options {
			w := client.NewWorker(f.Client())
			client.Register(w, "job", func(context.Context, int) (int, error) { return 0, nil }, opt)
			for takes, err := range map[string]error{
				"Execute Name WorkflowInput Label LeaseTTL MaxCrashes NoWait ResumeFailed Version UpgradeFrom Budget": errOf(
					client.Execute(t.Context(), f.Client(), "executed "+name, stepID, opt)),
				"Start StartAt Label Version Budget":                      f.Client().Start(ctx, "job", "started "+name, nil, opt),
				"StartChild ChildID Detached Label Version Budget":        errOf(client.StartChild[int](ctx, name, "job", nil, opt)),
				"Register Version UpgradeFrom LeaseTTL MaxCrashes Budget": w.Serve(done),
			} {
				if words := strings.Fields(takes); slices.Contains(words, name) {
					ok(t, err)
				} else {
					wantIs(t, err, client.ErrInvalid, words[0]+" does not take the option "+name)
				}
			}
		}
		return nil
	}))
}
