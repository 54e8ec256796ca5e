package client

import (
	"crypto/sha256"
	"hash/crc32"
	"reflect"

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

// inputFields returns what lets a mismatch name the part of an input that differs.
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
