package workflow

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Names, inputs and call sites are the evidence that tells a loop that visits its items
// in another order from a replay that has strayed.

// isOfReachedItem reports whether a reached effect and an unreached one are one line of code,
// and a new step's ID has a word that only the reached one has.
func isOfReachedItem(id string, reached *pb.Claim, u unreachedEffect) bool {
	site, otherSite := reached.GetCallSite(), u.step.GetClaim().GetCallSite()
	if site.GetCode() == 0 || site.GetCode() != otherSite.GetCode() || sitesDiffer(site, otherSite) {
		return false
	}
	words, otherWords := wordsOf(withoutNumber(id)), wordsOf(withoutNumber(u.id))
	return slices.ContainsFunc(wordsOf(withoutNumber(reached.GetStepId())), func(word string) bool {
		return slices.Contains(words, word) && !slices.Contains(otherWords, word)
	})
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
		return sameCode && shareAWord(asked.GetStepId(), u.id) || sameStem && !sitesKnown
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

func shareAWord(a, b string) bool {
	words := wordsOf(nameOf(a))
	return slices.ContainsFunc(wordsOf(nameOf(b)), func(word string) bool { return slices.Contains(words, word) })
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
