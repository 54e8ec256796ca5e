package workflow

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	defaultLeaseTTL   = 30 * time.Second
	defaultMaxCrashes = 3
	// localGrace is how long a local stream has to come back after a restart.
	localGrace = 2 * time.Second
	secretSize = 18
)

// A Lease is the proof of ownership that a caller presents. Its token is the
// workflow ID and a secret, of which the journal has only the digest.
type Lease struct {
	Token      string
	WorkflowID string
	digest     [sha256.Size]byte
}

// ParseLease reads a token. It does not check that the lease is held.
func ParseLease(token string) (Lease, error) {
	encoded, secret, _ := strings.Cut(token, ".")
	id, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || secret == "" || limit.ID("", string(id), limit.WorkflowID) != nil {
		return Lease{}, refusal.New(pb.Reason_REASON_INVALID, "lease is missing or malformed; pass the one that OpenWorkflow returned")
	}
	return Lease{token, string(id), sha256.Sum256([]byte(secret))}, nil
}

// newLease derives the secret, so that a resent request gets the same lease
// although it is not stored.
func newLease(id string, salt []byte, requestID string) Lease {
	sum := sha256.Sum256(slices.Concat(salt, []byte(requestID)))
	secret := base64.RawURLEncoding.EncodeToString(sum[:secretSize])
	return Lease{base64.RawURLEncoding.EncodeToString([]byte(id)) + "." + secret, id, sha256.Sum256([]byte(secret))}
}

func (s *State) opened() *pb.ExecutionOpened { return s.record.GetExecution().GetOpened() }

// Owned reports whether an execution holds the lease.
func (s *State) Owned() bool {
	return s.opened() != nil && s.record.GetExecution().GetClosed() == nil
}

// Owner returns how the last execution described its process.
func (s *State) Owner() string { return s.opened().GetOwner() }

// HeldBy reports whether lease is the one that is held now.
func (s *State) HeldBy(lease Lease) bool { return s.Owned() && s.issued(lease) }

// issued reports whether lease is that of the newest execution.
func (s *State) issued(lease Lease) bool {
	return bytes.Equal(s.opened().GetLeaseSha256(), lease.digest[:])
}

// lapsed reports whether the newest execution has lost its lease, but can still get it back.
func (s *State) lapsed() bool {
	cause := s.record.GetExecution().GetClosed().GetCause()
	return !s.record.GetExecution().GetFenced() &&
		(cause == pb.CloseCause_CLOSE_CAUSE_DISCONNECTED || cause == pb.CloseCause_CLOSE_CAUSE_EXPIRED)
}

// fenceLapsed keeps an execution that has lost its lease from coming back to a workflow which has
// been changed since. Only Apply may call it.
func (tx *Tx) fenceLapsed() {
	if tx.lapsed() {
		tx.record.Execution.Fenced = true
	}
}

// Grace is how long the holder has to come back when its lease record is lost.
func (s *State) Grace() time.Duration {
	if s.opened().GetLocal() {
		return localGrace
	}
	return s.LeaseTTL()
}

// LeaseTTL is how long a call keeps the lease of the newest execution.
func (s *State) LeaseTTL() time.Duration { return s.opened().GetLeaseTtl().AsDuration() }

// checkAndRenew checks a lease and renews it.
func (tx *Tx) checkAndRenew(lease Lease) error {
	if tx.issued(lease) && tx.lapsed() {
		tx.emit(&pb.Change{Kind: &pb.Change_ExecutionReattached{ExecutionReattached: &pb.ExecutionReattached{}}}, txn.Payload{})
	}
	if !tx.HeldBy(lease) {
		return tx.leaseLost(lease)
	}
	tx.Expiry = tx.Now.Add(tx.LeaseTTL())
	return nil
}

func (s *State) leaseLost(lease Lease) error {
	if s.issued(lease) && s.record.GetExecution().GetClosed().GetCause() == pb.CloseCause_CLOSE_CAUSE_REWOUND {
		return refusal.New(pb.Reason_REASON_REWOUND, "workflow %q was rewound; stop its work and open the workflow again", s.ID)
	}
	return refusal.New(pb.Reason_REASON_LEASE_LOST,
		"this lease on workflow %q was replaced, released or never issued; stop its work and open the workflow again", s.ID)
}

// RenewLease keeps a lease for another TTL.
func (tx *Tx) RenewLease(lease Lease) (*pb.RenewLeaseResponse, error) {
	if err := tx.checkAndRenew(lease); err != nil {
		return nil, err
	}
	return &pb.RenewLeaseResponse{State: tx.Status()}, nil
}

// Disconnect frees a lease whose local stream has broken.
func (tx *Tx) Disconnect(lease Lease) {
	if tx.HeldBy(lease) {
		tx.closeExecution(pb.CloseCause_CLOSE_CAUSE_DISCONNECTED)
	}
}

// applyReattached gives a lapsed execution its lease and its running steps back. It had not crashed
// after all.
func (tx *Tx) applyReattached() {
	execution := tx.record.GetExecution()
	if execution.GetClosed().GetCrash() {
		tx.record.Crashes--
		if !execution.GetMadeProgress() && tx.record.GetCrashesWithoutProgress() > 0 {
			tx.record.CrashesWithoutProgress--
		}
	}
	execution.Closed = nil
	if tx.record.GetLostPermitSequence() == execution.GetCloseSequence() {
		tx.record.LostPermitSequence = 0
	}
	if tx.record.GetPark().GetReason() == pb.ParkReason_PARK_REASON_CRASH_LOOP {
		tx.record.Park = nil
	}
	for _, id := range tx.openSteps() {
		if step := tx.step(id); !step.GetLapsed() || step.GetExecution() != tx.opened().GetExecution() {
			continue
		}
		tx.changeStep(id, func(step *storedv1.Step) {
			step.State = running
			step.Lapsed = false
			step.EndTime = 0
			if step.GetCrashSequence() > execution.GetCloseSequence() {
				step.Crashes--
			}
			forgetLost(step, step.GetClaim().GetAttempt())
		})
	}
}

// Issued refuses a lease other than that of the newest execution.
func (s *State) Issued(lease Lease) error {
	if !s.issued(lease) {
		return s.leaseLost(lease)
	}
	return nil
}
