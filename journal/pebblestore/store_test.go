package pebblestore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() (journal.Store, error) {
		dir := t.TempDir()
		return func() (journal.Store, error) { return Open(dir, Options{MinFree: 1}) }
	})
}

// dataDir is nested, so that opening it creates several directories.
const dataDir = "/var/agent/data"

// A testStore is a Store with what it has logged.
type testStore struct {
	*Store
	t *testing.T

	logMu  sync.Mutex
	logged strings.Builder
}

func open(t *testing.T, disk *faultdisk.Disk) *testStore {
	t.Helper()
	s := &testStore{t: t}
	var err error
	s.Store, err = Open(dataDir, Options{FS: disk, Logger: slog.New(slog.NewTextHandler(s, nil)), Fatal: func(err error) { panic(err) }})
	ok(t, err)
	t.Cleanup(func() { ok(t, s.Close()) })
	return s
}

func (s *testStore) Write(p []byte) (int, error) {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	return s.logged.Write(p)
}

func (s *testStore) timesLogged(text string) int {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	return strings.Count(s.logged.String(), text)
}

// change is an append that sets the entry "k" of a log and lists the log in the index.
func change(log string, head journal.Head, value []byte) *journal.Append {
	return &journal.Append{Log: log, Expect: head, Head: journal.Head{Sequence: head.Sequence + 1}, Writes: []journal.Write{
		{Space: journal.Entries, Key: "k", Value: value}, {Space: journal.Index, Key: log},
	}}
}

func (s *testStore) put(log string, value []byte) journal.Head {
	s.t.Helper()
	head, err := s.Head(s.t.Context(), log)
	ok(s.t, err)
	a := change(log, head, value)
	ok(s.t, s.Append(s.t.Context(), a))
	return a.Head
}

func (s *testStore) want(log string, value []byte) {
	s.t.Helper()
	if got, err := s.Get(s.t.Context(), log, journal.Entries, "k"); err != nil || !bytes.Equal(got, value) {
		s.t.Fatalf("log %q holds %.20q, %v; want %.20q", log, got, err, value)
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}
