// Package token is the file of bearer tokens that a sidecar accepts. It holds their
// digests, so reading it gives nobody access.
package token

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/stepkeep/stepkeep/internal/limit"
)

// A Role says what a token may do.
type Role string

// The roles.
const (
	Viewer   Role = "viewer"
	Approver Role = "approver"
	Agent    Role = "agent"
	Admin    Role = "admin"
)

// Roles lists them all.
var Roles = []Role{Viewer, Approver, Agent, Admin}

// A Token is one entry of the file.
type Token struct {
	// Name is the actor in events. Two tokens may share one, as when one replaces the other.
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Prefix limits it to the workflow IDs and namespaces that start with it.
	Prefix string `json:"prefix,omitempty"`
	// SHA256 is the digest of its secret, in hex.
	SHA256 string `json:"sha256"`
}

// A File is the whole file.
type File struct {
	Tokens []Token `json:"tokens"`
}

// NewSecret returns a secret of 128 random bits.
func NewSecret() string { return "stepkeep_" + rand.Text() }

// Digest returns what the file holds of a secret.
func Digest(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// maxPrefix leaves room for what the sidecar adds to make the ID of a child or of a
// staged write, so that cutting such an ID to length never cuts into the prefix.
const maxPrefix = 128

// Parse refuses a field that it does not know, since a mistyped prefix would grant everything.
func Parse(document []byte) (File, error) {
	var f File
	d := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(document, []byte("\uFEFF"))))
	d.DisallowUnknownFields()
	err := d.Decode(&f)
	if errors.Is(err, io.EOF) {
		return f, errors.New("it is empty")
	}
	if err != nil {
		return f, fmt.Errorf(`%w; the form is {"tokens": [{"name": ..., "role": ..., "prefix": ..., "sha256": ...}]}`, err)
	}
	_, err = d.Token()
	if !errors.Is(err, io.EOF) {
		return f, errors.New("there is more after the list of tokens")
	}
	return f, f.Check()
}

// Check refuses a malformed or duplicate token.
func (f File) Check() error {
	seen := map[string]bool{}
	for i, t := range f.Tokens {
		digest, notHex := hex.DecodeString(t.SHA256)
		err := cmp.Or(limit.ID("its name", t.Name, limit.Name), limit.Text("its prefix", t.Prefix, maxPrefix))
		switch {
		case err != nil:
		case t.Name == "sidecar":
			err = errors.New("that name is the sidecar's own")
		case !slices.Contains(Roles, t.Role):
			err = fmt.Errorf("its role %q is none of %q", t.Role, Roles)
		case notHex != nil || len(digest) != sha256.Size || hex.EncodeToString(digest) != t.SHA256:
			err = errors.New("its sha256 is not 64 lower-case hex digits")
		case strings.HasSuffix(t.Prefix, "*"):
			err = errors.New("its prefix is no pattern; leave out the *")
		case t.SHA256 == Digest(""):
			err = errors.New("its sha256 is that of an empty secret")
		case seen[t.SHA256]:
			err = errors.New("an earlier token has the same secret")
		}
		seen[t.SHA256] = true
		if err != nil {
			return fmt.Errorf("token %d (%q): %w", i+1, t.Name, err)
		}
	}
	return nil
}
