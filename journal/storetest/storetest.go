// Package storetest is the conformance suite of [journal.Store]. It asserts the
// contract of the seam and nothing else, so every back end must pass it.
package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

// Run tests a back end. create makes empty storage for one test, and returns a
// function that opens it. The suite closes each store that it opens, and never
// has two open on the same storage.
func Run(t *testing.T, create func(t *testing.T) (open func() (journal.Store, error))) {
	for _, c := range []struct {
		name string
		test func(*fixture)
	}{
		{"AnEmptyStoreHasNothing", anEmptyStoreHasNothing},
		{"AnAppendNeedsTheExpectedHead", anAppendNeedsTheExpectedHead},
		{"WritesApplyInOrder", writesApplyInOrder},
		{"AnAppendWithNoEventKeepsTheHead", anAppendWithNoEventKeepsTheHead},
		{"SeveralLogsChangeTogetherOrNotAtAll", severalLogsChangeTogetherOrNotAtAll},
		{"OneOfRacingAppendsWins", oneOfRacingAppendsWins},
		{"CrossingAppendsNeitherDeadlockNorTear", crossingAppendsNeitherDeadlockNorTear},
		{"DropRemovesOneLogAndSparesTheIndex", dropRemovesOneLogAndSparesTheIndex},
		{"HeadsCompareByHash", headsCompareByHash},
		{"ALogWithNoEventCanHaveAHead", aLogWithNoEventCanHaveAHead},
		{"TheLongestKeysFit", theLongestKeysFit},
		{"LogsAndSpacesAreApart", logsAndSpacesAreApart},
		{"ScansFollowByteOrder", scansFollowByteOrder},
		{"ALongScanYieldsEachKeyOnce", aLongScanYieldsEachKeyOnce},
		{"ASnapshotSeesOneMoment", aSnapshotSeesOneMoment},
		{"HasAnswersKeyByKey", hasAnswersKeyByKey},
		{"TheCallerOwnsWhatItReads", theCallerOwnsWhatItReads},
		{"AnAppendReplacesTheLease", anAppendReplacesTheLease},
		{"RenewNeedsTheHead", renewNeedsTheHead},
		{"ARenewalIsNotUndoneUnseen", aRenewalIsNotUndoneUnseen},
		{"NotifyFollowsAChange", notifyFollowsAChange},
		{"ReopeningKeepsEverything", reopeningKeepsEverything},
		{"AClosedStoreRefusesCalls", aClosedStoreRefusesCalls},
		{"CloseWaitsForSnapshots", closeWaitsForSnapshots},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := &fixture{T: t, ctx: t.Context(), open: create(t)}
			f.start()
			defer func() { _ = f.store.Close() }() // Some tests have closed it already.
			c.test(f)
		})
	}
}

// patience bounds a wait for something that must happen.
const patience = 30 * time.Second

var logSpaces = []journal.Space{journal.Events, journal.Entries, journal.Chunks}

// A fixture is one test with its store.
type fixture struct {
	*testing.T
	ctx   context.Context
	open  func() (journal.Store, error)
	store journal.Store
}

func (f *fixture) start() {
	f.Helper()
	store, err := f.open()
	f.ok(err)
	f.store = store
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(what string, err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// next is an append that moves a log on from head, to a head of its own.
func next(log string, head journal.Head, writes ...journal.Write) *journal.Append {
	a := &journal.Append{Log: log, Expect: head, Head: journal.Head{Sequence: head.Sequence + 1}, Writes: writes}
	_, _ = rand.Read(a.Head.Hash[:]) // It cannot fail.
	return a
}

func set(space journal.Space, key, value string) journal.Write {
	return journal.Write{Space: space, Key: key, Value: []byte(value)}
}

// write appends to a log and returns its new head.
func (f *fixture) write(log string, writes ...journal.Write) journal.Head {
	f.Helper()
	head, err := f.store.Head(f.ctx, log)
	f.ok(err)
	a := next(log, head, writes...)
	f.ok(f.store.Append(f.ctx, a))
	return a.Head
}

func (f *fixture) wantHead(r journal.Reader, log string, want journal.Head) {
	f.Helper()
	if got, err := r.Head(f.ctx, log); err != nil || got != want {
		f.Errorf("the head of %q is %x, %v; want %x", log, got, err, want)
	}
}

func (f *fixture) wantValue(r journal.Reader, log string, space journal.Space, key, want string) {
	f.Helper()
	if got, err := r.Get(f.ctx, log, space, key); err != nil || string(got) != want {
		f.Errorf("key %q in space %c of %q is %.40q, %v; want %.40q", key, space, log, got, err, want)
	}
}

func (f *fixture) wantAbsent(r journal.Reader, log string, space journal.Space, key string) {
	f.Helper()
	if got, err := r.Get(f.ctx, log, space, key); !errors.Is(err, journal.ErrNotFound) {
		f.Errorf("key %q in space %c of %q is %q, %v; want it absent", key, space, log, got, err)
	}
}

func (f *fixture) keys(r journal.Reader, span journal.Range) []string {
	f.Helper()
	var keys []string
	for pair, err := range r.Scan(f.ctx, span) {
		f.ok(err)
		keys = append(keys, pair.Key)
	}
	return keys
}
