package client

import (
	"crypto/sha256"
	"reflect"

	"github.com/stepkeep/stepkeep/internal/canonical"
)

// inputHash returns the SHA-256 of v's canonical JSON.
func inputHash(what string, v any) ([]byte, error) {
	if err := checkType(what, reflect.TypeOf(v)); err != nil {
		return nil, err
	}
	b, err := canonicalJSON(v)
	if err != nil {
		return nil, invalid("%s cannot be encoded: %v", what, err)
	}
	sum := sha256.Sum256(b)
	return sum[:], nil
}

func canonicalJSON(v any) ([]byte, error) {
	document, err := encodeJSON(v)
	if err != nil {
		return nil, err
	}
	return canonical.JSON(document)
}
