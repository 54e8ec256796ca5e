package engine

import (
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// streamInline is how many bytes of values a reply on a stream carries. Larger
// values go by ReadBlob, where they hold up no other call.
const streamInline = 256 << 10

// A Caller is who made a call, and how.
type Caller struct {
	// Actor is recorded in the events.
	Actor string
	// Named says that a token vouches for Actor, so a request cannot give another name.
	Named bool
	// Prefix starts every workflow ID and namespace that the caller may use.
	Prefix string
	// Session is nil for a unary call.
	Session *Session
}

// sidecar is the caller of what the engine does by itself.
var sidecar = Caller{Actor: txn.SidecarActor}

// MayUse refuses a workflow or a namespace that is outside the caller's prefix.
func (c Caller) MayUse(name string) error {
	if !strings.HasPrefix(name, c.Prefix) {
		return refusal.New(pb.Reason_REASON_DENIED,
			"token %q may use only the workflows and namespaces that start with %q, which %q does not", c.Actor, c.Prefix, name)
	}
	return nil
}

// MayUseAll refuses a caller that has a prefix. why says how the call concerns the whole store.
func (c Caller) MayUseAll(why string) error {
	if c.Prefix != "" {
		return refusal.New(pb.Reason_REASON_DENIED, "token %q is limited to a prefix, and %s; use one that is not", c.Actor, why)
	}
	return nil
}

// inline returns how many bytes of values a reply to the caller can carry.
func (c Caller) inline() uint64 {
	if c.Session != nil {
		return streamInline
	}
	return limit.Inline
}
