package rpc

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// valueOrDelta is [value] for the fields that can be deltas.
func valueOrDelta(field string, v *pb.Value) error {
	if err := wholeValue(field, v); err != nil || v.GetDelta() == nil {
		return err
	}
	if v.GetBlob() == nil {
		return invalid("%s has a delta, so its blob must name the value that the delta makes", field)
	}
	// Even a limit is refused as INVALID here, which tells an SDK to send the whole value.
	if err := delta(v.GetDelta(), v.GetBlob().GetSize()); err != nil {
		return invalid("%s.delta: %v; send the whole value", field, err)
	}
	return nil
}

// delta checks that d makes a value of the given size from ranges that lie within its base.
func delta(d *pb.Delta, size uint64) error {
	baseSize := d.GetBase().GetSize()
	err := cmp.Or(
		blob("base", d.GetBase()),
		limit.Size("the base", baseSize, limit.DeltaValue),
		limit.Size("the value", size, limit.DeltaValue),
		limit.Count("parts", len(d.GetParts()), limit.DeltaParts),
	)
	if err != nil {
		return err
	}
	var copied, added uint64
	for i, part := range d.GetParts() {
		if part.GetOffset() > baseSize || part.GetLength() > baseSize-part.GetOffset() {
			return invalid("part %d has a range that ends after the base's %d bytes", i+1, baseSize)
		}
		copied += part.GetLength()
		added += uint64(len(part.GetData()))
	}
	if copied+added != size {
		return invalid("the parts make %d bytes, not %d", copied+added, size)
	}
	return limit.Size("the new data", added, limit.Inline)
}
