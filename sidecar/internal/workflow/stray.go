package workflow

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// A replay has strayed if it begins a new effect, or completes, without having reached
// an effect that is on record. The step may have been renamed, or the code may have
// taken another branch. Either way, going on could pay twice.
//
// The SDK reports what it has not reached, and a caller that reports nothing is never
// stopped. One kind of program is right although it leaves effects unreached for a
// while: a loop that visits its items in another order. Where the evidence allows that,
// the step runs, and the check at completion has the last word.

// An unreachedEffect is a recorded effect that this execution has not come to.
type unreachedEffect struct {
	id   string
	step *storedv1.Step
}

func isEffect(step *storedv1.Step) bool {
	effect, _ := effectOf(step)
	return effect
}

// mayHaveEffect reports whether a step of this kind does something that no replay may repeat.
func mayHaveEffect(kind pb.StepKind) bool {
	return kind == pb.StepKind_STEP_KIND_GUARDED || kind == pb.StepKind_STEP_KIND_START_CHILD || kind == pb.StepKind_STEP_KIND_WRITE_MEMORY
}

// unreachedEffects returns the effects that the reported steps stand for. One no longer
// counts once a step around it has ended, as when its branch has lost a race.
func (tx *Tx) unreachedEffects(anchors []string) (effects []unreachedEffect) {
	const maxPerAnchor = 100
	for _, anchor := range anchors {
		ids := []string{anchor}
		if !isEffect(tx.step(anchor)) {
			ids = tx.stepsUnder(anchor + "/")
		}
		isLoop, before := tx.step(anchor) == nil, len(effects)
		for _, id := range ids {
			step := tx.step(id)
			counts := isEffect(step) && !tx.isRemoved(id, step) && (isLoop || tx.anchorOf(id, step) == anchor)
			if counts && len(effects)-before < maxPerAnchor {
				effects = append(effects, unreachedEffect{id, step})
			}
		}
	}
	return effects
}

// strayedFrom returns the recorded effect that keeps a step from beginning, or "". It
// marks the claim of a step that begins although some are unreached.
func (tx *Tx) strayedFrom(req *pb.BeginStepRequest, claim *pb.Claim) string {
	rearmed := tx.step(claim.GetStepId()).GetRetrySequence() != 0 // Its place is before effects that came later.
	if !mayHaveEffect(claim.GetKind()) || rearmed {
		return ""
	}
	unreached := tx.unreachedEffects(req.GetUnreachedStepIds())
	if len(unreached) == 0 {
		return ""
	}

	// Effects that look like this step under another name decide alone, if there are any.
	suspects := slices.DeleteFunc(slices.Clone(unreached), func(u unreachedEffect) bool { return !looksRenamed(claim, u) })
	if len(suspects) == 0 {
		// Once a loop has gone in another order, what it has passed over says nothing new.
		suspects = slices.DeleteFunc(unreached, func(u unreachedEffect) bool {
			return u.step.GetFirstSequence() < tx.record.GetReorderSequence()
		})
	}
	if len(suspects) > 0 && !slices.ContainsFunc(suspects, func(u unreachedEffect) bool { return mayBeItemOfSameLoop(claim, u) }) {
		return suspects[0].id
	}
	claim.OutOfOrder = true
	return ""
}

// looksRenamed reports whether a new step has the input of a recorded effect, or its
// name with words or scopes added or taken away.
func looksRenamed(asked *pb.Claim, u unreachedEffect) bool {
	recorded := u.step.GetClaim()
	return asked.GetKind() == recorded.GetKind() && (sameInput(asked, recorded) || extends(asked.GetStepId(), u.id))
}

// mayBeItemOfSameLoop reports whether a new step and a recorded effect could be one
// line of code, run for two items.
func mayBeItemOfSameLoop(asked *pb.Claim, u unreachedEffect) bool {
	recorded := u.step.GetClaim()
	askedSite, recordedSite := asked.GetCallSite(), recorded.GetCallSite()
	sitesKnown := askedSite.GetCode() != 0 && recordedSite.GetCode() != 0
	sameCode := sitesKnown && askedSite.GetCode() == recordedSite.GetCode()
	bothHaveInputs := len(inputDigest(asked)) > 0 && len(inputDigest(recorded)) > 0
	sameStem := stemOf(asked.GetStepId()) == stemOf(u.id)

	switch {
	case asked.GetKind() != recorded.GetKind(), sameCode && sitesDiffer(askedSite, recordedSite):
		return false
	case withoutNumber(asked.GetStepId()) == withoutNumber(u.id):
		return false // Items that share a name are matched by their inputs, and this one has no match.
	case extends(asked.GetStepId(), u.id):
		return sameCode && bothHaveInputs && !sameInput(asked, recorded)
	case sameInput(asked, recorded):
		return sameStem && (sameCode || !sitesKnown)
	}
	return sameCode || sameStem || bothHaveInputs
}

func inputDigest(claim *pb.Claim) []byte {
	if len(claim.GetInputHash()) > 0 {
		return claim.GetInputHash()
	}
	return claim.GetMatchHash()
}

func sameInput(a, b *pb.Claim) bool {
	return len(inputDigest(a)) > 0 && bytes.Equal(inputDigest(a), inputDigest(b))
}

// sitesDiffer reports whether two calls are made by different functions, or through
// different lines of one. A function that is in only one of the stacks proves nothing,
// since an await drops frames.
func sitesDiffer(a, b *pb.CallSite) bool {
	if len(a.GetFrames()) == 0 || len(b.GetFrames()) == 0 {
		return false
	}
	if a.GetFrames()[0].GetFunction() != b.GetFrames()[0].GetFunction() {
		return true
	}
	linesOf := func(site *pb.CallSite, function uint32) (lines []uint32) {
		for _, frame := range site.GetFrames() {
			if frame.GetFunction() == function {
				lines = append(lines, frame.GetLine())
			}
		}
		return lines
	}
	for _, frame := range a.GetFrames() {
		ours, theirs := linesOf(a, frame.GetFunction()), linesOf(b, frame.GetFunction())
		shareALine := slices.ContainsFunc(ours, func(line uint32) bool { return slices.Contains(theirs, line) })
		if len(theirs) > 0 && !shareALine {
			return true
		}
	}
	return false
}

// wordPattern splits a name at punctuation and at capitals, and between letters and digits.
var wordPattern = regexp.MustCompile(`\p{Lu}?[\p{Ll}\p{Lo}\p{Lm}\p{M}]+|\p{Lu}+|\p{N}+`)

func wordsOf(name string) []string {
	words := wordPattern.FindAllString(name, -1)
	for i, word := range words {
		words[i] = strings.ToLower(word)
	}
	return words
}

// stemOf returns the first word of a step's name, which the items of a loop tend to share.
func stemOf(id string) string {
	words := wordsOf(nameOf(id))
	if len(words) == 0 {
		return ""
	}
	return words[0]
}

// extends reports whether one of two IDs has all the words of the other, in order.
func extends(a, b string) bool {
	short, long := wordsOf(withoutNumber(a)), wordsOf(withoutNumber(b))
	if len(short) > len(long) {
		short, long = long, short
	}
	for _, word := range long {
		if len(short) > 0 && short[0] == word {
			short = short[1:]
		}
	}
	return len(short) == 0
}

// parkStray parks the workflow before a step, and returns the refusal that says why.
func (tx *Tx) parkStray(asked *pb.Claim, unreached string) error {
	id := asked.GetStepId()
	message := fmt.Sprintf("step %q of workflow %q would have a new effect, but the replay has not reached the recorded step %q; "+
		"run the code that recorded it, or say which is true: it is that step, renamed: %s; both are wanted: %s; the recorded one is no longer needed: %s",
		id, tx.ID, unreached,
		command("resolve", tx.ID, id, "--renamed-from", unreached), command("resolve", tx.ID, id, "--new"), command("resolve", tx.ID, unreached, "--removed"))
	return tx.parkAtMismatch(&pb.Park{StepId: id, UnreachedStepId: unreached, Asked: asked, Message: message})
}

// parkIfUnreached keeps a workflow from completing with an effect that its last execution left out.
func (tx *Tx) parkIfUnreached(anchors []string) {
	unreached := tx.unreachedEffects(anchors)
	if len(unreached) == 0 {
		return
	}
	id := unreached[0].id
	message := fmt.Sprintf("workflow %q cannot complete: the replay has not reached the recorded step %q, which has had an effect; "+
		"run the code that recorded it, or if it is no longer needed: %s", tx.ID, id, command("resolve", tx.ID, id, "--removed"))
	_ = tx.parkAtMismatch(&pb.Park{UnreachedStepId: id, Message: message}) // CloseWorkflow reports the park.
}
