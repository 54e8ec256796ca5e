package workflow

import (
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestARenameMatchesAStepOrAScopeAroundIt(t *testing.T) {
	for _, c := range []struct{ from, to, id, want string }{
		{"charge", "pay", "charge", "pay"},
		{"charge", "pay", "charge#3", "pay#3"},
		{"charge", "pay", "charge/receipt#2", "pay/receipt#2"},
		{"charge", "pay", "charge#2/receipt", "pay#2/receipt"},
		{"charge", "pay", "charge/#audit", "pay/#audit"},
		{"charge", "pay", "charge-card", "charge-card"},
		{"charge", "pay", "order/charge", "order/charge"},
		{"charge", "order/charge", "charge", "order/charge"},
		{"order/charge", "charge", "order/charge#2", "charge#2"},
		{"charge-*", "pay-*", "charge-ann#2", "pay-ann#2"},
		{"charge-*", "pay-*", "charge-", "pay-"},
		{"*/charge", "*/pay", "days/3/charge", "days/3/pay"},
		{"*/charge", "*/pay", "days/3/charge/receipt", "days/3/pay/receipt"},
		{"*/charge", "*/pay", "charge", "charge"},
		{"*-to-*", "*/*", "a-to-b-to-c", "a/b-to-c"},
		{"*-to-*", "*/*", "a-b", "a-b"},
		{"ab*ba", "x*", "aba", "aba"},
		{"*", "v2/*", "charge#2", "v2/charge#2"},
		{"支払い-*", "pay-*", "支払い-é", "pay-é"},
		{"charge", "pay-*", "charge", "charge"}, // Only an imported history could hold this one.
	} {
		if got := renamed(c.id, &pb.Rename{From: c.from, To: c.to}); got != c.want {
			t.Errorf("renaming %q to %q makes %q of %q, want %q", c.from, c.to, got, c.id, c.want)
		}
	}
}
