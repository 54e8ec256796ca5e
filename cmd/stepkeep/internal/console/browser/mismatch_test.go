package browser

import (
	"context"
	"errors"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/internal/token"
)

func TestAdminSaysHowAStrayStepRelatesToTheRecord(t *testing.T) {
	s := start(t)
	charges := 0
	charge := func(ctx context.Context, step string) error {
		return client.Do(ctx, step, func(context.Context) error {
			charges++
			return nil
		}, client.AtMostOnce(), client.Input(100))
	}
	deployed := func(ctx context.Context) (any, error) { return nil, charge(ctx, "charge-card") }
	p := s.open(token.Admin)
	for _, c := range []struct {
		id, answer string
		charges    int
	}{{"renamed", ", renamed", 1}, {"removed", "is no longer needed", 2}} {
		charges = 0
		s.interrupt(c.id, func(ctx context.Context, stop func() error) error { return errors.Join(charge(ctx, "charge"), stop()) })
		if _, err := execute(s, c.id, deployed)(); !errors.Is(err, client.ErrMismatch) {
			t.Fatalf("the new code gave %v", err)
		}
		p.visit("#/workflow?id=" + c.id)
		p.see("h1", c.id)
		p.click("button", "Resolve…")
		p.see("dialog", "charge-card", "both are wanted")
		p.click("dialog label", c.answer)
		p.confirm("Resolved the mismatch")
		if _, err := execute(s, c.id, deployed)(); err != nil || charges != c.charges {
			t.Errorf("after %q it gave %v, with %d charges", c.answer, err, charges)
		}
	}
}
