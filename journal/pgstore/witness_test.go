package pgstore

import (
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

const goneBack = "gone back in time"

// event is an append that records an event.
func event(log string, head journal.Head) *journal.Append {
	a := next(log, head, "v")
	a.Writes = append(a.Writes, journal.Write{Space: journal.Events, Key: string(a.Head.Hash[:]), Value: []byte("e")})
	return a
}

func record(t *testing.T, s *Store, log string, head journal.Head) journal.Head {
	t.Helper()
	a := event(log, head)
	ok(t, s.Append(t.Context(), a))
	return a.Head
}

func wantRefusal(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, and not %q", err, why)
	}
}

// breakOff cuts a store's link, and returns once the store has noticed.
func breakOff(t *testing.T, s *Store, link *pgtest.Link) {
	link.Set(pgtest.Cut)
	poll.Until(t, "contact is lost", func() bool { return !inContact(s) })
}

func TestAPromotedStandbyIsServedOnlyIfItLacksNothing(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Start(t), t.Context()
	lossy, whole := server.NewURL(), server.NewURL()
	writer, bystander, unharmed := open(t, lossy), open(t, lossy), open(t, whole)
	old := record(t, writer, "log", journal.Head{})
	kept := record(t, unharmed, "log", journal.Head{})
	deleted := record(t, unharmed, "deleted", journal.Head{})
	ok(t, open(t, whole).Append(ctx, &journal.Append{Log: "deleted", Expect: deleted, Drop: true}))

	promote := server.LaggingStandby(t)
	record(t, writer, "log", old)
	ok(t, unharmed.Renew(ctx, "log", journal.Tip{Head: kept}, time.Now().Add(time.Hour))) // which is no loss
	promote()

	for _, s := range []*Store{writer, bystander} {
		poll.Until(t, "the store is refused", func() bool {
			if head, err := s.Head(ctx, "log"); err == nil && s == writer {
				t.Fatalf("it showed the head %v", head)
			}
			return refuses(s, goneBack)()
		})
		wantRefusal(t, s.Append(ctx, event("log", old)), "stepkeep salvage --store")
	}
	wantRefusal(t, failure(Open(ctx, lossy, quiet)), goneBack)
	poll.Until(t, "the store that lost nothing goes on", func() bool { return failure(unharmed.Head(ctx, "log")) == nil })
	record(t, unharmed, "log", kept)
}

func TestADumpThatIsLoadedUnderOpenConnectionsTakesNoCommit(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	url := server.NewURL()
	s := open(t, url)
	old := record(t, s, "log", journal.Head{})
	load := server.Dump(t, url)
	record(t, s, "log", old)
	load()
	if err := s.Append(t.Context(), event("log", old)); err == nil {
		t.Fatal("it acknowledged a commit")
	}
	poll.Until(t, "the store is sealed", refuses(s, goneBack))
	wantRefusal(t, failure(Open(t.Context(), url, quiet)), goneBack)
}

func TestTheCommitsOfOthersHideNoLossAndASalvageEndsIt(t *testing.T) {
	s, link, url := linked(t)
	ctx := t.Context()
	old := record(t, s, "log", journal.Head{})
	load := pgtest.Shared(t).Dump(t, url)
	record(t, s, "log", old)
	breakOff(t, s, link)
	load()
	unaware := open(t, url)
	head := record(t, unaware, "log", record(t, unaware, "log", old))

	link.Set(pgtest.None)
	poll.Until(t, "the store is sealed", refuses(s, goneBack))
	wantRefusal(t, unaware.Append(ctx, event("log", head)), goneBack)

	ok(t, unaware.Close())
	breakOff(t, s, link)
	salvage, err := Open(ctx, url, Options{Logger: quiet.Logger, Exclusive: true})
	ok(t, err)
	seal, err := salvage.Sealed(ctx)
	ok(t, err)
	if !location.IsLostSeal(seal) {
		t.Errorf("the seal is %q", seal)
	}
	ok(t, salvage.NewEpoch(ctx, seal))
	ok(t, salvage.Reseal(ctx, seal, ""))
	ok(t, salvage.Close())
	link.Set(pgtest.None)
	poll.Until(t, "the old process stays out", refuses(s, "start the sidecar again"))
	record(t, open(t, url), "log", head)
}

func TestAProcessVouchesForOneThatHasEnded(t *testing.T) {
	s, link, url := linked(t)
	load := pgtest.Shared(t).Dump(t, url)
	writer := open(t, url)
	record(t, writer, "log", journal.Head{})
	ok(t, writer.Close())
	poll.Until(t, "a beat has seen the receipt", func() bool {
		s.witness.mu.Lock()
		defer s.witness.mu.Unlock()
		return s.witness.other != receipt{}
	})
	breakOff(t, s, link)
	load()
	link.Set(pgtest.None)
	poll.Until(t, "the store is sealed", refuses(s, goneBack))
}

func TestACommitWhoseReplyWasLostIsWitnessed(t *testing.T) {
	s, link, url := linked(t)
	load := pgtest.Shared(t).Dump(t, url)
	a := event("log", journal.Head{})
	a.Writes[0].Value = []byte("the marker")
	broken := link.BreakAt("the marker", true)
	ok(t, s.Append(t.Context(), a))
	<-broken
	load()
	poll.Until(t, "the store is sealed", refuses(s, goneBack))
}

func TestAReceiptThatWasPrunedIsNoLoss(t *testing.T) {
	s, link, url := linked(t)
	server := pgtest.Shared(t)
	head := record(t, s, "log", journal.Head{})
	breakOff(t, s, link)
	s.witness.mu.Lock()
	for slot := range s.witness.own {
		s.witness.own[slot] = 1000
	}
	s.witness.mu.Unlock()
	server.Exec(t, s.schema.sql("UPDATE stepkeep.receipts SET committed = 1000"))

	open(t, url)
	var left int
	ok(t, server.Connect(t).QueryRow(t.Context(), s.schema.sql("SELECT count(*) FROM stepkeep.receipts")).Scan(&left))
	if left != 0 {
		t.Errorf("%d old receipts are left", left)
	}
	link.Set(pgtest.None)
	poll.Until(t, "contact is back", func() bool { return inContact(s) })
	record(t, s, "log", head)
}
