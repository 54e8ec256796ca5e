package pgstore

import (
	"crypto/rand"
	"log/slog"
	"testing"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/storetest"
)

func TestMain(m *testing.M) {
	m.Run()
	pgtest.StopShared()
	if err := goleak.Find(); err != nil {
		panic(err)
	}
}

var quiet = Options{Logger: slog.New(slog.DiscardHandler)}

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) func() (journal.Store, error) {
		url := pgtest.Shared(t).NewURL()
		return func() (journal.Store, error) { return Open(t.Context(), url, quiet) }
	})
}

func open(t *testing.T, url string) *Store {
	t.Helper()
	s, err := Open(t.Context(), url, quiet)
	ok(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// next moves a log on from head, and sets its entry "k".
func next(log string, head journal.Head, value string) *journal.Append {
	a := &journal.Append{Log: log, Expect: head, Head: journal.Head{Sequence: head.Sequence + 1}}
	_, _ = rand.Read(a.Head.Hash[:])
	a.Writes = []journal.Write{{Space: journal.Entries, Key: "k", Value: []byte(value)}}
	return a
}
