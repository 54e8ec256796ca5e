package txn

import (
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// A Kind is one kind of log.
type Kind interface {
	// Prefix starts the ID of each log of this kind. It is a control character, which no
	// user's name can hold. Only workflows have an empty prefix.
	Prefix() string
	// Listings returns the ranges of the shared index that together name each log once.
	Listings() []Listing
	// Subject says how messages refer to a log.
	Subject(id string) Subject
	// Load reads the state of a log, which need not exist. earlier is the state that the
	// caller had before, or nil.
	Load(id string, source Source, earlier State) (State, error)
	// Begin starts a transaction on a state that Load has returned.
	Begin(state State, source Source, now time.Time, actor string) Tx
}

// A State is what the engine keeps in memory of one log between transactions.
type State interface {
	// Sequence returns the number of the newest event, or 0 if the log does not exist.
	Sequence() uint64
}

// A Tx is one decision on one log. It changes its State as it goes, so the State must be
// loaded again if the decision is not committed.
type Tx interface {
	State
	// Base returns the events decided so far, and the changes that follow from them.
	Base() *Overlay
	// Apply folds in the next event.
	Apply(Event)
	// Writes returns the changes to entries and index keys that go with the events.
	Writes() []Write
	// TimeEntries returns the log's places in the time indexes. The engine calls Tick when
	// an entry of [Timers] falls due.
	TimeEntries() []TimeEntry
	// Tick does what has fallen due. Calling it early or twice is harmless.
	Tick()
	// Exists refuses a log that has no events.
	Exists() error
	// Founded reports whether the history began as a log of this kind must.
	Founded() bool
}

// A Listing is a range of the shared index in which each key names a log.
type Listing struct {
	Prefix string
	// ID returns the log's ID, given what follows Prefix in a key.
	ID func(rest string) string
}

// A Subject is how a message refers to a log.
type Subject struct {
	// Name is a phrase such as `workflow "order-7"`.
	Name string
	// Verify is the command that checks the log for damage.
	Verify string
}

// Damaged returns the refusal for a part of the log that cannot be read.
func (s Subject) Damaged(part string) error {
	return refusal.New(pb.Reason_REASON_DAMAGED, "%s: %s is damaged; see: %s", s.Name, part, s.Verify)
}

// A Registry lists every kind of log.
type Registry []Kind

// Of returns the kind with the longest prefix that starts id.
func (r Registry) Of(id string) Kind {
	var found Kind
	for _, kind := range r {
		if strings.HasPrefix(id, kind.Prefix()) && (found == nil || len(kind.Prefix()) > len(found.Prefix())) {
			found = kind
		}
	}
	return found
}
