package client_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

type vectors struct {
	StepIDs []struct {
		Name  string
		Calls []vectorCall
	} `json:"step_ids"`
	InputHashes []struct{ Name, JSON, Canonical, SHA256 string } `json:"input_hashes"`
}

type vectorCall struct {
	Step, Scope, Map, ID string
	Inside               []vectorCall
	Items                [][]vectorCall
}

func readVectors(t *testing.T) (v vectors) {
	document, err := os.ReadFile("../proto/vectors.json")
	must(t, err)
	must(t, json.Unmarshal(document, &v))
	if len(v.StepIDs) == 0 || len(v.InputHashes) == 0 {
		t.Fatal("the file has no vectors")
	}
	return v
}

func play(ctx context.Context, t *testing.T, calls []vectorCall) {
	for _, c := range calls {
		switch {
		case c.Scope != "":
			play(client.Scope(ctx, c.Scope), t, c.Inside)
		case c.Map != "":
			_, err := client.Map(ctx, c.Map, c.Items, 1, func(ctx context.Context, calls []vectorCall) (any, error) {
				play(ctx, t, calls)
				return nil, nil
			})
			ok(t, err)
		default:
			got, err := client.Run(ctx, c.Step, func(ctx context.Context) (string, error) {
				play(ctx, t, c.Inside)
				return stepID(ctx)
			})
			ok(t, err)
			equal(t, "the step's ID", got, c.ID)
		}
	}
}

func TestStepIDsMatchTheVectors(t *testing.T) {
	for _, v := range readVectors(t).StepIDs {
		t.Run(v.Name, func(t *testing.T) { start(t).partly(func(ctx context.Context) { play(ctx, t, v.Calls) }) })
	}
}

func TestInputHashesMatchTheVectors(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) {
		for _, v := range readVectors(t).InputHashes {
			ofCanonical := sha256.Sum256([]byte(v.Canonical))
			equal(t, v.Name+": the hash of the canonical form", hex.EncodeToString(ofCanonical[:]), v.SHA256)
			step, err := client.Run(ctx, "step", stepID, client.Input(json.RawMessage(v.JSON)))
			must(t, err)
			equal(t, v.Name+": the recorded hash", hex.EncodeToString(f.step(step).GetStep().GetInputHash()), v.SHA256)
		}
	})
}
