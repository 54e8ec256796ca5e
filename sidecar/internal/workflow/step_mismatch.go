package workflow

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// checkMatch parks the workflow if a request departs from a recorded claim, and returns
// the refusal that says how. The fields are those of the request's input.
func (tx *Tx) checkMatch(recorded, asked *pb.Claim, fields []*pb.InputField) error {
	difference := differ(recorded, asked, fields)
	if difference == "" {
		return nil
	}
	id := asked.GetStepId()
	park := &pb.Park{StepId: id, Asked: asked}
	if isEffect(tx.step(id)) && hasOtherInput(recorded, asked) {
		park.UnreachedStepId = id
	}
	park.Message = tx.mismatchMessage(id, difference) + tx.mismatchRemedies(id, asked)
	return tx.parkAtMismatch(park)
}

func (tx *Tx) mismatchMessage(id, difference string) string {
	return fmt.Sprintf("step %q of workflow %q does not match its record: %s; run the code that recorded it", id, tx.ID, difference)
}

// hasOtherInput reports whether a call could be another step of the same name.
func hasOtherInput(recorded, asked *pb.Claim) bool {
	return len(asked.GetInputHash()) > 0 && !bytes.Equal(recorded.GetInputHash(), asked.GetInputHash())
}

// mismatchRemedies returns what else an operator can do about a mismatch. None of it repeats an effect.
func (tx *Tx) mismatchRemedies(id string, asked *pb.Claim) string {
	step := tx.step(id)
	resolve := func(flag string) string { return command("resolve", tx.ID, id, flag) }
	switch {
	case step == nil, step.GetCheckpoint() != 0:
		return ""
	case isEffect(step) && hasOtherInput(step.GetClaim(), asked) && canAnswer(step, asked):
		return fmt.Sprintf(
			", or say which is true: it is a new step, and both are wanted: %s; the recorded one is no longer needed: %s; "+
				"it is the same step, and has happened: %s",
			resolve("--new"), resolve("--removed"), resolve("--keep"))
	case (isEffect(step) || mayHaveEffect(asked.GetKind())) && canAnswer(step, asked):
		// A plain step may have had the effect, with no guard.
		return ", or if it is the same step: " + resolve("--keep")
	case isEffect(step):
		return ", or give this step another name"
	case isPlain(step) && canAnswer(step, asked):
		return fmt.Sprintf("; or keep the recorded outcomes: %s; or run the plain steps again from there: %s",
			resolve("--keep"), resolve("--redo"))
	}
	return ", or have it begin again: " + resolve("--retry")
}

// parkReportedMismatch parks the workflow for a mismatch that its SDK has found.
func (tx *Tx) parkReportedMismatch(m *pb.Mismatch) {
	id := m.GetStepId()
	park := &pb.Park{StepId: id}
	switch {
	case m.GetAmbiguous():
		park.StepId = "" // No record is at fault, so there is none to resolve.
		park.Message = fmt.Sprintf("workflow %q is parked: %s; change the code, then: %s", tx.ID, m.GetMessage(), command("resume", tx.ID))
	case id == "":
		park.Message = fmt.Sprintf("the input of workflow %q does not fit its code: %s; run code that it fits, then: %s",
			tx.ID, m.GetMessage(), command("resume", tx.ID))
	default:
		park.Message = tx.mismatchMessage(id, m.GetMessage()) + ", or replace its result with: " + command("resolve", tx.ID, id) +
			" --done JSON"
	}
	_ = tx.parkAtMismatch(park) // The caller is the one who said so.
}

// parkAtMismatch parks the workflow, and returns the refusal that says why.
func (tx *Tx) parkAtMismatch(park *pb.Park) error {
	park.Reason = pb.ParkReason_PARK_REASON_MISMATCH
	tx.emitPark(park)
	return &refusal.Error{Reason: pb.Reason_REASON_MISMATCH, Message: park.GetMessage(), Park: tx.record.GetPark().GetReason()}
}

// differ describes how a request departs from a recorded claim, if it does.
func differ(recorded, asked *pb.Claim, fields []*pb.InputField) string {
	switch {
	case recorded.GetKind() != asked.GetKind():
		return fmt.Sprintf("recorded as %s, requested as %s", kindName(recorded.GetKind()), kindName(asked.GetKind()))
	case !bytes.Equal(recorded.GetInputHash(), asked.GetInputHash()):
		hashes := fmt.Sprintf("recorded with %s, requested with %s", inputName(recorded), inputName(asked))
		return cmp.Or(differingFields(recorded.GetInputFields(), fields), hashes)
	case recorded.GetParentStepId() != asked.GetParentStepId():
		return fmt.Sprintf("recorded %s, requested %s", parentName(recorded), parentName(asked))
	}
	return ""
}

func inputName(c *pb.Claim) string {
	const shown = 6
	hash := c.GetInputHash()
	if len(hash) == 0 {
		return "no input"
	}
	return fmt.Sprintf("input %x", hash[:min(len(hash), shown)])
}

func parentName(c *pb.Claim) string {
	if c.GetParentStepId() == "" {
		return "outside any step"
	}
	return "inside step " + quote(c.GetParentStepId())
}

// A field of an input is stored as two bytes of a digest of its path, and one byte of its
// checksum. That tells a change 255 times in 256, and is too little to give a value away.
const (
	pathDigestSize  = 2
	packedFieldSize = pathDigestSize + 1
)

func packField(field *pb.InputField) []byte {
	sum := sha256.Sum256([]byte(field.GetPath()))
	return append(sum[:pathDigestSize], byte(field.GetChecksum()))
}

func packFields(fields []*pb.InputField) (packed []byte) {
	for _, field := range fields {
		packed = append(packed, packField(field)...)
	}
	return packed
}

// differingFields names the innermost fields of an input that are new or have changed,
// or returns "" if it cannot tell.
func differingFields(packed []byte, fields []*pb.InputField) string {
	const maxNamed = 3
	if len(packed) == 0 || len(fields) == 0 {
		return ""
	}
	recorded := slices.Collect(slices.Chunk(packed, packedFieldSize))
	var changed, added []string
	for _, field := range fields {
		path, asked := field.GetPath(), packField(field)
		samePath := func(r []byte) bool { return bytes.HasPrefix(r, asked[:pathDigestSize]) }
		encloses := func(outer string) bool {
			return strings.HasPrefix(path, outer+".") || strings.HasPrefix(path, outer+"[")
		}
		switch {
		case slices.ContainsFunc(recorded, func(r []byte) bool { return bytes.Equal(r, asked) }):
		case slices.ContainsFunc(added, encloses): // It is part of a field that is new as a whole.
		case slices.ContainsFunc(recorded, samePath):
			changed = append(slices.DeleteFunc(changed, encloses), path)
		default:
			changed, added = slices.DeleteFunc(changed, encloses), append(added, path)
		}
	}

	var parts []string
	for _, path := range changed {
		parts = append(parts, quote(path)+" differs")
	}
	for _, path := range added {
		parts = append(parts, quote(path)+" is new")
	}
	switch {
	case len(parts) > maxNamed:
		parts = append(parts[:maxNamed], fmt.Sprintf("and %d more", len(parts)-maxNamed))
	case len(parts) == 0 && len(fields) < len(recorded):
		return "its input lacks a field that it had"
	case len(parts) == 0:
		return ""
	}
	return "in its input, " + strings.Join(parts, ", ")
}

func isPlain(step *storedv1.Step) bool {
	return step.GetClaim().GetKind() == pb.StepKind_STEP_KIND_PLAIN
}
