// Package stepid spells the names in a step's ID, as every SDK does.
package stepid

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
)

var escaper = strings.NewReplacer("%", "%25", "/", "%2F", "#", "%23")

// Of returns the ID of the first step that has a name. Its arguments are the names of the step's scopes, and then the step's own.
func Of(names ...string) string {
	id := escaper.Replace(names[0])
	for _, name := range names[1:] {
		id += "/" + escaper.Replace(name)
	}
	return id
}

// Numbered returns the ID of a later step of the same name, given the ID of the first. The first has the number 1.
func Numbered(first string, number int) string {
	if number == 1 {
		return first
	}
	return first + "#" + strconv.Itoa(number)
}

// Split is the inverse of [Numbered].
func Split(id string) (first string, number int) {
	stem := strings.TrimRight(id, "0123456789")
	first, numbered := strings.CutSuffix(stem, "#")
	if !numbered {
		return id, 1
	}
	number, err := strconv.Atoi(id[len(stem):])
	if err != nil {
		return id, 1
	}
	return first, number
}

// IdempotencyKey returns the key of a step, given the seed that all the steps of its workflow's generation share.
func IdempotencyKey(seed []byte, id string) string {
	b := append(make([]byte, 0, 128), seed...)
	sum := sha256.Sum256(append(b, id...))
	return hex.EncodeToString(sum[:16])
}
