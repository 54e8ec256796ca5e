package logs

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
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

var errNotASnapshot = fmt.Errorf("%w: a snapshot's blob is not a SnapshotData", journal.ErrDamaged)

// SnapshotParts returns the other blobs that a snapshot of an environment needs.
func (s *Source) SnapshotParts(snapshot journal.Ref) (refs []journal.Ref, err error) {
	var b bytes.Buffer
	if err := s.CopyValue(snapshot, &b); err != nil {
		return nil, err
	}
	data := &pb.SnapshotData{}
	if proto.Unmarshal(b.Bytes(), data) != nil {
		return nil, errNotASnapshot
	}
	for _, part := range data.GetParts() {
		if len(part.GetSha256()) != sha256.Size {
			return nil, errNotASnapshot
		}
		refs = append(refs, RefOfBlob(part))
	}
	return refs, nil
}

// AdmitSnapshots refuses new events if a snapshot among them could never be restored.
func (s *Source) AdmitSnapshots(events []txn.Event) error {
	for _, e := range events {
		taken := e.Change.GetSnapshotTaken()
		if taken == nil {
			continue
		}
		if err := journal.HasValues(s.Context, s.Reader, s.ID, RefOf(e.Payload)); err != nil {
			return err
		}
		parts, err := s.SnapshotParts(RefOf(e.Payload))
		if errors.Is(err, errNotASnapshot) {
			return refusal.New(pb.Reason_REASON_INVALID, "the snapshot of %q is not an encoded SnapshotData", taken.GetEnvironment())
		}
		if err != nil {
			return err
		}
		if err := journal.HasValues(s.Context, s.Reader, s.ID, parts...); err != nil {
			return err
		}
	}
	return nil
}

// checkSnapshot reads every part of a snapshot that is not in checked, and adds it there.
func (s *Source) checkSnapshot(snapshot journal.Ref, checked map[journal.Ref]bool) error {
	parts, err := s.SnapshotParts(snapshot)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if checked[part] {
			continue
		}
		if err := s.CopyValue(part, io.Discard); err != nil {
			return err
		}
		checked[part] = true
	}
	return nil
}
