package client

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/canonical"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// canonicalInput returns an input's canonical JSON, and the SHA-256 of that.
func canonicalInput(what string, v any) (document, hash []byte, err error) {
	if err := checkType(what, reflect.TypeOf(v)); err != nil {
		return nil, nil, err
	}
	document, err = canonicalJSON(v)
	if err != nil {
		return nil, nil, invalid("%s cannot be encoded: %v", what, err)
	}
	sum := sha256.Sum256(document)
	return document, sum[:], nil
}

// JSON replaces bytes that are not UTF-8 with U+FFFD, so different values can have the same JSON.
// exactHash extends the hash of that JSON to cover the lost bytes. It returns nil if the values
// have lost none.
func exactHash(hash []byte, values ...any) []byte {
	lost := canonical.Lost(values).Text
	if len(lost) == 0 {
		return nil
	}
	sum := sha256.Sum256(slices.Concat(hash, lost))
	return sum[:]
}

// A digest is what is recorded of the things that a step acts on.
type digest struct {
	// inputHash is the hash of the step's Input. boundHash covers that and any action to approve.
	inputHash, boundHash []byte
}

// literalMark is the match hash of a step whose input really has U+FFFD, and has lost no bytes.
// Release 0.1.0 hashed the JSON alone. A record without this mark may therefore stand for any bytes
// in the place of U+FFFD.
var literalMark = []byte("literal")

// hashInput computes the digests of the step's input and of its action to approve.
func (s *step) hashInput(name string) (err error) {
	var input, action any
	var shown []byte
	if s.input != nil {
		input = *s.input
		s.inputJSON, s.inputHash, err = canonicalInput(fmt.Sprintf("the Input of step %q", name), input)
		if err != nil {
			return err
		}
	}
	if s.approval != nil {
		if err := s.approval.encodeAction(name); err != nil {
			return err
		}
		action = s.approval.action
		shown = s.approval.shown
	}
	s.digest = bind(s.inputHash, shown)
	if !canonical.MayHaveLost(s.inputJSON) && !canonical.MayHaveLost(shown) {
		return nil
	}

	exact := exactHash(s.inputHash, input, action)
	if exact == nil {
		s.matchHash = literalMark
		return nil
	}
	s.lossy = new(s.digest)
	s.digest = bind(exact, shown)
	return nil
}

// bind returns the digest that the sidecar records for an input and an action, which may be nil.
func bind(inputHash, action []byte) digest {
	if action == nil {
		return digest{inputHash, inputHash}
	}
	actionHash := sha256.Sum256(action)
	sum := sha256.Sum256(slices.Concat(inputHash, actionHash[:]))
	return digest{inputHash, sum[:]}
}

// inputFields returns a checksum for each part of an input, so that a mismatch can name the part
// that differs.
func inputFields(document []byte) (fields []*pb.InputField) {
	for _, field := range canonical.Fields(document, limit.InputFields) {
		fields = append(fields, &pb.InputField{Path: printable(field.Path, limit.Name), Checksum: crc32.ChecksumIEEE(field.JSON)})
	}
	return fields
}

func canonicalJSON(v any) ([]byte, error) {
	document, err := encodeJSON(v)
	if err != nil {
		return nil, err
	}
	return canonical.JSON(document)
}
