package diff_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepkeep/stepkeep/client/internal/diff"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // It is only a default, since the flags are parsed later.
	os.Exit(m.Run())
}

func noise(seed uint64, n int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b)
	return b
}

// costOf checks that the parts make target, and returns their cost.
func costOf(t rapid.TB, base, target []byte) int {
	t.Helper()
	parts, cost, ok := diff.Parts(base, target, math.MaxInt)
	var made []byte
	for _, part := range parts {
		made = append(made, base[part.GetOffset():part.GetOffset()+part.GetLength()]...)
		made = append(made, part.GetData()...)
	}
	if !ok || !bytes.Equal(made, target) {
		t.Fatalf("%d parts make %d bytes that are not the target's %d", len(parts), len(made), len(target))
	}
	if _, _, ok := diff.Parts(base, target, cost-1); ok {
		t.Fatalf("a cost of %d fits a smaller budget", cost)
	}
	return cost
}

func TestThePartsMakeTheTargetWhateverTheValues(t *testing.T) {
	// Runs of a few short patterns give many false and overlapping matches.
	run := rapid.Custom(func(rt *rapid.T) []byte {
		pattern := noise(rapid.Uint64Range(0, 2).Draw(rt, "seed"), rapid.SampledFrom([]int{1, 7, 64, 500}).Draw(rt, "period"))
		return bytes.Repeat(pattern, 1000)[:rapid.IntRange(0, 1000).Draw(rt, "length")]
	})
	rapid.Check(t, func(rt *rapid.T) {
		base := slices.Concat(rapid.SliceOfN(run, 0, 8).Draw(rt, "base")...)
		target := slices.Concat(rapid.SliceOfN(run, 0, 8).Draw(rt, "target")...)
		costOf(rt, base, target)
	})
}

func TestAFewEditsCostLittleMoreThanTheirNewBytes(t *testing.T) {
	base := noise(0, 100_000)
	rapid.Check(t, func(rt *rapid.T) {
		target, allowed := base, 100
		for edit := range rapid.IntRange(0, 6).Draw(rt, "edits") {
			at := rapid.IntRange(0, len(target)).Draw(rt, "place")
			removed := rapid.IntRange(0, min(5000, len(target)-at)).Draw(rt, "removed")
			added := noise(uint64(edit+1), rapid.IntRange(0, 3000).Draw(rt, "added"))
			target = slices.Concat(target[:at], added, target[at+removed:])
			allowed += len(added) + 1000
		}
		if rapid.Bool().Draw(rt, "swap the halves") {
			target = slices.Concat(target[len(target)/2:], target[:len(target)/2])
			allowed += 1000
		}
		if cost := costOf(rt, base, target); cost > allowed {
			rt.Fatalf("the cost is %d, over %d", cost, allowed)
		}
	})
}

func TestAGrowingStateCostsOnlyItsChanges(t *testing.T) {
	type message struct{ Role, Content string }
	type state struct {
		Turn     int
		Messages []message
		Tail     string
	}
	for name, content := range map[string]func(turn int) string{
		"distinct messages": func(turn int) string { return fmt.Sprintf("%x", noise(uint64(turn), 250)) },
		"equal messages":    func(int) string { return strings.Repeat("again ", 80) },
		"similar messages":  func(turn int) string { return fmt.Sprint(turn, strings.Repeat(" again", 80)) },
	} {
		var s state
		var base []byte
		for turn := range 120 {
			s.Turn, s.Tail = turn, fmt.Sprint("after turn ", turn)
			s.Messages = append(s.Messages, message{"user", content(turn)})
			if turn > 100 { // The window slides.
				s.Messages = s.Messages[1:]
			}
			target, err := json.Marshal(s)
			if err != nil {
				t.Fatal(err)
			}
			allowed := 1000
			if name == "similar messages" { // Each may be taken for another, and so need a part of its own.
				allowed += 40 * len(s.Messages)
			}
			if cost := costOf(t, base, target); cost > allowed {
				t.Errorf("%s: turn %d costs %d bytes", name, turn, cost)
			}
			base = target
		}
	}
}

func TestAValueThatNeedsTooManyPartsHasNoDiff(t *testing.T) {
	base := noise(1, 2*limit.DeltaParts*300)
	target := bytes.Clone(base)
	for i := 0; i < len(target); i += 300 {
		target[i]++
	}
	if parts, _, ok := diff.Parts(base, target, math.MaxInt); ok {
		t.Errorf("got %d parts", len(parts))
	}
}

func BenchmarkParts(b *testing.B) {
	base := noise(1, 200<<10)
	for name, target := range map[string][]byte{
		"extended":  slices.Concat([]byte("new"), base, noise(2, 2<<10)),
		"unrelated": noise(2, len(base)),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(target)))
			for b.Loop() {
				diff.Parts(base, target, len(target)/2)
			}
		})
	}
}
