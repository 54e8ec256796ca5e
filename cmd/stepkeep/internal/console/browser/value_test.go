package browser

import (
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/token"
)

func TestADeepActionIsShownWholeAndHardlyGrows(t *testing.T) {
	action := strings.Repeat("[", 4000) + strings.Repeat("0,", 55_000) + "0" + strings.Repeat("]", 4000)
	s := start(t)
	execute(s, "deep", asking(action))
	p := s.open(token.Approver)
	p.click("button", "Read it all…")
	p.see("dialog .value", "0,0")
	shown := eval[string](p, `document.querySelector("dialog .value").textContent`)
	if len(shown) > len(action)+1000 || strings.Join(strings.Fields(shown), "") != action {
		t.Errorf("%d characters became %d, or changed", len(action), len(shown))
	}
}
