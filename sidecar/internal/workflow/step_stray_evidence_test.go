package workflow

import (
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// siteIn returns a call site in some code. The frames are pairs of a function and a line.
func siteIn(code uint32, frames ...uint32) *pb.CallSite {
	site := &pb.CallSite{Code: code}
	for i := 0; i < len(frames); i += 2 {
		site.Frames = append(site.Frames, &pb.CallFrame{Function: frames[i], Line: frames[i+1]})
	}
	return site
}

func guardedClaim(id, input string, site *pb.CallSite) *pb.Claim {
	return &pb.Claim{StepId: id, Kind: pb.StepKind_STEP_KIND_GUARDED, InputHash: []byte(input), CallSite: site}
}

func TestTheEvidenceTellsALoopFromAStrayReplay(t *testing.T) {
	line10, line12, deployed := siteIn(1, 7, 10), siteIn(1, 7, 12), siteIn(2, 7, 10)
	child := &pb.Claim{StepId: "pay-bob", Kind: pb.StepKind_STEP_KIND_START_CHILD}
	byArguments := &pb.Claim{StepId: "pay", Kind: pb.StepKind_STEP_KIND_GUARDED, MatchHash: []byte("a"), CallSite: deployed}
	for _, c := range []struct {
		name            string
		recorded, asked *pb.Claim
		renamed, loop   bool
	}{
		{"a longer name", guardedClaim("charge", "a", line10), guardedClaim("charge-card", "a", deployed), true, false},
		{"a longer name in camel case", guardedClaim("charge", "", nil), guardedClaim("chargeCard", "", nil), true, false},
		{"a new scope", guardedClaim("charge", "a", nil), guardedClaim("order/charge", "a", nil), true, false},
		{"another name with the same input", guardedClaim("charge", "a", line10), guardedClaim("pay", "a", line10), true, false},
		{"another name with the same arguments", guardedClaim("charge", "a", line10), byArguments, true, false},
		{"a new version with the same input", guardedClaim("pay-v1", "a", line10), guardedClaim("pay-v2", "a", deployed), true, false},
		{"another branch", guardedClaim("pay-card", "a", line10), guardedClaim("pay-bank", "b", line12), false, false},
		{"another branch through one function", guardedClaim("card", "", siteIn(1, 5, 3, 7, 10)), guardedClaim("bank", "", siteIn(1, 5, 3, 7, 12)), false, false},
		{"another function", guardedClaim("card", "", line10), guardedClaim("bank", "", siteIn(1, 8, 10)), false, false},
		{"another kind", guardedClaim("pay-ann", "", nil), child, false, false},
		{"another number of one name", guardedClaim("pay", "a", line10), guardedClaim("pay#2", "b", line10), true, false},
		{"unrelated names and no more", guardedClaim("card", "", nil), guardedClaim("bank", "", nil), false, false},

		{"items from one line", guardedClaim("ann", "", line10), guardedClaim("bob", "", line10), false, true},
		{"items after an await has dropped frames", guardedClaim("ann", "", siteIn(1, 5, 3, 7, 10)), guardedClaim("bob", "", siteIn(1, 5, 3)), false, true},
		{"items with one stem", guardedClaim("pay-ann", "", nil), guardedClaim("pay-bob", "", line10), false, true},
		{"items in scopes", guardedClaim("ann/pay", "", line10), guardedClaim("bob/pay", "", deployed), false, true},
		{"items with inputs", guardedClaim("ann", "a", nil), guardedClaim("bob", "b", nil), false, true},
		{"numbered items", guardedClaim("pay-1", "", nil), guardedClaim("pay-10", "", nil), false, true},
		{"items with one input", guardedClaim("pay-ann", "a", line10), guardedClaim("pay-bob", "a", line10), true, true},
		{"items with one input and no sites", guardedClaim("pay-ann", "a", nil), guardedClaim("pay-bob", "a", line10), true, true},
		{"items with one input that come first in the name", guardedClaim("ann-pay", "a", line10), guardedClaim("bob-pay", "a", line10), true, true},
		{"an item whose name holds another's", guardedClaim("pay-ann", "a", line10), guardedClaim("pay-ann-lee", "b", line10), true, true},
	} {
		u := unreachedEffect{c.recorded.GetStepId(), &storedv1.Step{Claim: c.recorded}}
		if got := looksRenamed(c.asked, u); got != c.renamed {
			t.Errorf("%s: it looks renamed: %t", c.name, got)
		}
		if got := mayBeItemOfSameLoop(c.asked, u); got != c.loop {
			t.Errorf("%s: it may be a loop: %t", c.name, got)
		}
	}
}
