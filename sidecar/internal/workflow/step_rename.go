package workflow

import (
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/stepid"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// A renamed step keeps its ID, and with that its idempotency key, its nested steps and
// its history. The pages of a replay only say which call of the new code it answers.

// callID returns the ID that the present code gives a recorded step.
func (tx *Tx) callID(id string, step *storedv1.Step) string {
	callID := id
	if step.GetCallId() != "" {
		callID = step.GetCallId()
	}
	for _, rename := range tx.opened().GetChanges().GetRenamed() {
		callID = renamed(callID, rename)
	}
	if callID != id && tx.step(callID) != nil { // That call has a record of its own.
		return id
	}
	return callID
}

// nameGiven is callID for what an operator has said, which holds whatever the code declares.
func (tx *Tx) nameGiven(id string, step *storedv1.Step) string {
	if step.GetCallId() == "" || tx.step(step.GetCallId()) != nil {
		return id
	}
	return step.GetCallId()
}

// formerIDs returns a call's ID, and then those that it may have had before the renames
// that the present code declares.
func (tx *Tx) formerIDs(callID string) []string {
	ids := []string{callID}
	for _, rename := range slices.Backward(tx.opened().GetChanges().GetRenamed()) {
		for _, id := range ids {
			former := renamed(id, &pb.Rename{From: rename.GetTo(), To: rename.GetFrom()})
			if len(ids) <= limit.Changes && len(former) <= limit.StepID && !slices.Contains(ids, former) {
				ids = append(ids, former)
			}
		}
	}
	return ids
}

// isRemoved reports whether an operator or the present code has said that no replay
// need reach a step.
func (tx *Tx) isRemoved(id string, step *storedv1.Step) bool {
	for _, pattern := range tx.opened().GetChanges().GetRemoved() {
		_, _, found := matchStep(pattern, id)
		if found {
			return true
		}
	}
	return step.GetRemoved()
}

// renamed returns an ID after a rename of the step, or of a scope around it.
func renamed(id string, rename *pb.Rename) string {
	wildcards, rest, found := matchStep(rename.GetFrom(), id)
	parts := strings.Split(rename.GetTo(), "*")
	if !found || len(parts) != len(wildcards)+1 {
		return id
	}
	name := parts[0]
	for i, part := range parts[1:] {
		name += wildcards[i] + part
	}
	return name + rest
}

// matchStep matches a pattern against a step's ID, or else against the outermost scope
// that fits. It returns what each * stood for, and the rest of the ID, which starts
// with any number.
func matchStep(pattern, id string) (wildcards []string, rest string, found bool) {
	matches := func(prefix string) bool {
		name := withoutNumber(prefix)
		wildcards, found = matchWildcards(pattern, name)
		rest = id[len(name):]
		return found
	}
	if matches(id) || anyScope(id, matches) {
		return wildcards, rest, true
	}
	return nil, "", false
}

// matchWildcards matches all of a name. Each * but the last takes as little as it can.
func matchWildcards(pattern, name string) (wildcards []string, found bool) {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return nil, pattern == name
	}
	name, found = strings.CutPrefix(name, parts[0])
	if !found {
		return nil, false
	}
	for _, part := range parts[1 : len(parts)-1] {
		var wildcard string
		wildcard, name, found = strings.Cut(name, part)
		if !found {
			return nil, false
		}
		wildcards = append(wildcards, wildcard)
	}
	last, found := strings.CutSuffix(name, parts[len(parts)-1])
	return append(wildcards, last), found
}

// withoutNumber returns a step's ID without the number that a repeated name is given.
func withoutNumber(id string) string {
	first, _ := stepid.Split(id)
	return first
}

// nameOf returns a step's name, without its scopes and its number.
func nameOf(id string) string {
	return withoutNumber(id[strings.LastIndexByte(id, '/')+1:])
}

// knownChanges returns the fields that the sidecar knows, which are the ones with limits.
func knownChanges(changes *pb.CodeChanges) *pb.CodeChanges {
	if len(changes.GetRenamed())+len(changes.GetRemoved()) == 0 {
		return nil
	}
	known := &pb.CodeChanges{Removed: changes.GetRemoved()}
	for _, rename := range changes.GetRenamed() {
		known.Renamed = append(known.Renamed, &pb.Rename{From: rename.GetFrom(), To: rename.GetTo()})
	}
	return known
}
