package engine

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

var errNoSnapshot = fmt.Errorf("%w: a snapshot's blob is not a SnapshotData", journal.ErrDamaged)

// parts returns the other blobs that a snapshot needs.
func (s *source) parts(snapshot journal.Ref) (refs []journal.Ref, err error) {
	var b bytes.Buffer
	if err := s.copyValue(snapshot, &b); err != nil {
		return nil, err
	}
	data := &pb.SnapshotData{}
	if proto.Unmarshal(b.Bytes(), data) != nil {
		return nil, errNoSnapshot
	}
	for _, part := range data.GetParts() {
		if len(part.GetSha256()) != sha256.Size {
			return nil, errNoSnapshot
		}
		refs = append(refs, refOfBlob(part))
	}
	return refs, nil
}

// admitSnapshots refuses a new snapshot that could never be restored.
func (s *source) admitSnapshots(events []workflow.Event) error {
	for _, e := range events {
		taken := e.Change.GetSnapshotTaken()
		if taken == nil {
			continue
		}
		err := journal.HasValues(s.ctx, s.reader, s.id, refOf(e.Payload))
		var parts []journal.Ref
		if err == nil {
			parts, err = s.parts(refOf(e.Payload))
		}
		if err == errNoSnapshot { //nolint:errorlint // other damage is no fault of the caller's
			return refusal.New(pb.Reason_REASON_INVALID, "the snapshot of %q is not an encoded SnapshotData", taken.GetEnvironment())
		}
		if err := errors.Join(err, journal.HasValues(s.ctx, s.reader, s.id, parts...)); err != nil {
			return err
		}
	}
	return nil
}

// checkParts reads every part of a snapshot that has not been checked before.
func (s *source) checkParts(snapshot journal.Ref, checked map[journal.Ref]bool) error {
	parts, err := s.parts(snapshot)
	for _, part := range parts {
		if err == nil && !checked[part] {
			err, checked[part] = s.copyValue(part, io.Discard), true
		}
	}
	return err
}
