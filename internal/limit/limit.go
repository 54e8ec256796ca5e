// Package limit holds the protocol's limits, which the sidecar enforces and the
// SDK checks before a body runs.
package limit

import (
	"cmp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// Sizes, in bytes.
const (
	WorkflowID   = 256
	StepID       = 2048
	Name         = 256 // also labels, owners, error codes and progress notes
	Hash         = 64
	Note         = 1 << 10
	ErrorMessage = 16 << 10
	ErrorDetails = 64 << 10
	ErrorChain   = 64 << 10
	Hints        = 256 << 10
	Schema       = 16 << 10
	Evidence     = 64 << 10 // of one checkpoint or audit; also a plan
	MemoryKey    = 1 << 10
	MemoryValue  = 1 << 20
	Directory    = 4 << 10
	Value        = 256 << 20
	// Inline is the largest value that travels in a message, which leaves room
	// for the rest of the message within gRPC's default of 4 MiB.
	Inline = 3 << 20
	// BlobPart is how much of a larger value one message carries.
	BlobPart = 1 << 20
	// PagedValue is the largest value in a page of outcomes. Larger ones are left to
	// BeginStep, so that a page is never mostly one that the replay does not ask for.
	PagedValue = 64 << 10
	// DeltaValue is the largest value that a delta may make, or have as its base.
	DeltaValue = 32 << 20
)

// The bounds of a lease's TTL.
const (
	MinLeaseTTL = 100 * time.Millisecond
	MaxLeaseTTL = 24 * time.Hour
)

// Counts.
const (
	Steps         = 1_000_000
	Labels        = 16
	FailedSteps   = 1000
	Signals       = 10_000 // that no step has taken
	Units         = 16     // of spending
	Upgrades      = 16
	Registrations = 256
	EvidenceKeys  = 32
	Planned       = 100 // checkpoints
	Environments  = 16
	Notes         = 100 // that a checkpoint returns
	ErrorLinks    = 16
	InputFields   = 128
	CallFrames    = 8
	Unreached     = 100 // steps that one call reports
	Changes       = 64  // renames and removals that code declares
	DeltaParts    = 4096
	Conditions    = 16 // the names in a call's if_request_ids
)

// Size refuses something that is over its limit.
func Size[N int | uint64](what string, size, limit N) error {
	if size > limit {
		return refusal.New(pb.Reason_REASON_LIMIT, "%s is %d bytes, over the limit of %d", what, size, limit)
	}
	return nil
}

// Count refuses more of something than its limit.
func Count(what string, n, limit int) error {
	if n > limit {
		return refusal.New(pb.Reason_REASON_LIMIT, "%d %s are over the limit of %d", n, what, limit)
	}
	return nil
}

// Text refuses a name that is too long, is not UTF-8 or has a control character.
func Text(what, s string, limit int) error {
	if err := Size(what, len(s), limit); err != nil {
		return err
	}
	if !utf8.ValidString(s) {
		return refusal.New(pb.Reason_REASON_INVALID, "%s %q is not valid UTF-8", what, s)
	}
	if strings.ContainsFunc(s, unicode.IsControl) {
		return refusal.New(pb.Reason_REASON_INVALID, "%s %q has a control character", what, s)
	}
	return nil
}

// ID is Text for a name that must not be empty.
func ID(what, s string, limit int) error {
	if s == "" {
		return refusal.New(pb.Reason_REASON_INVALID, "%s is empty", what)
	}
	return Text(what, s, limit)
}

// LabelSet refuses too many labels, or a malformed one.
func LabelSet(labels map[string]string) error {
	err := Count("labels", len(labels), Labels)
	for key, value := range labels {
		err = cmp.Or(err, ID("a label's key", key, Name), Text("a label's value", value, Name))
	}
	return err
}

// Amount refuses a malformed unit of spending, or an amount that is out of range.
func Amount(unit string, amount float64) error {
	const most = 1e15
	if !(amount >= 0 && amount <= most) { // This form refuses NaN too.
		return refusal.New(pb.Reason_REASON_INVALID, "the amount of %q is %v, and must be from 0 to %v", unit, amount, float64(most))
	}
	return ID("a unit", unit, Name)
}

// Budgets refuses too many budgets, or a malformed one.
func Budgets(budgets map[string]float64) error {
	err := Count("budgets", len(budgets), Units)
	for unit, amount := range budgets {
		err = cmp.Or(err, Amount(unit, amount))
	}
	return err
}

// Versions refuses a malformed version, or too many to upgrade from.
func Versions(version string, upgradeFrom []string) error {
	err := cmp.Or(Text("version", version, Name), Count("versions to upgrade from", len(upgradeFrom), Upgrades))
	for _, old := range upgradeFrom {
		err = cmp.Or(err, Text("a version to upgrade from", old, Name))
	}
	return err
}

// Trusted stands for the newest checkpoint that can be trusted.
const Trusted = "@trusted"

// CheckpointName refuses a malformed name, or one that would be read as something else.
func CheckpointName(name string) error {
	err := ID("a checkpoint's name", name, Name)
	if err == nil && (name == Trusted || strings.Trim(name, "0123456789") == "") {
		return refusal.New(pb.Reason_REASON_INVALID, "the checkpoint name %q would be taken for another checkpoint; add a letter", name)
	}
	return err
}

// EvidenceSet refuses too much evidence, or malformed evidence.
func EvidenceSet(evidence map[string]string) error {
	err := Count("keys of evidence", len(evidence), EvidenceKeys)
	if err != nil {
		return err
	}
	size := 0
	for key, value := range evidence {
		err = cmp.Or(err, ID("a key of evidence", key, Name))
		size += len(key) + len(value)
	}
	return cmp.Or(err, Size("the evidence", size, Evidence))
}

// MemoryPlace refuses a malformed namespace or key.
func MemoryPlace(namespace, key string) error {
	return cmp.Or(ID("namespace", namespace, Name), ID("key", key, MemoryKey))
}

// Plan refuses a plan that is too large, or has malformed text.
func Plan(p *pb.Plan) error {
	err := cmp.Or(
		Size("objective", len(p.GetObjective()), Note),
		Count("planned checkpoints", len(p.GetCheckpoints()), Planned),
	)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, c := range p.GetCheckpoints() {
		if err := plannedCheckpoint(c); err != nil {
			return err
		}
		if seen[c.GetName()] {
			return refusal.New(pb.Reason_REASON_INVALID, "the plan has checkpoint %q twice", c.GetName())
		}
		seen[c.GetName()] = true
	}
	return Size("the plan", proto.Size(p), Evidence)
}

func plannedCheckpoint(c *pb.PlannedCheckpoint) error {
	err := cmp.Or(
		CheckpointName(c.GetName()),
		Text("fingerprint", c.GetFingerprint(), Name),
		Count("keys of required evidence", len(c.GetRequiredEvidence()), EvidenceKeys),
	)
	for _, key := range c.GetRequiredEvidence() {
		if err != nil {
			break
		}
		err = ID("a key of required evidence", key, Name)
	}
	return err
}

// LinkSize returns what a link counts towards [ErrorChain].
func LinkSize(link *pb.ErrorLink) int {
	size := len(link.GetMessage()) + len(link.GetFieldsJson())
	for _, name := range link.GetTypes() {
		size += max(len(name), 1)
	}
	return size
}

// CodeChanges refuses too many renames and removals, or one that is malformed.
func CodeChanges(changes *pb.CodeChanges) error {
	err := Count("renamed and removed steps", len(changes.GetRenamed())+len(changes.GetRemoved()), Changes)
	for _, name := range changes.GetRemoved() {
		err = cmp.Or(err, ID("the name of a removed step", name, Name))
	}
	for _, rename := range changes.GetRenamed() {
		from, to := rename.GetFrom(), rename.GetTo()
		err = cmp.Or(err, ID("the old name of a renamed step", from, Name), ID("the new name of a renamed step", to, Name))
		if err == nil && strings.Count(from, "*") != strings.Count(to, "*") {
			err = refusal.New(pb.Reason_REASON_INVALID, "%q is renamed to %q, which does not have as many *", from, to)
		}
	}
	return err
}
