package storetest

import (
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

// later returns a time in whole seconds, which any back end can hold.
func (f *fixture) later(hours int) time.Time {
	return f.store.Now().Add(time.Duration(hours) * time.Hour).Truncate(time.Second)
}

func (f *fixture) wantTip(log string, want journal.Tip) {
	f.Helper()
	if got, err := f.store.Tip(f.ctx, log); err != nil || got.Head != want.Head || !got.LeaseExpiry.Equal(want.LeaseExpiry) {
		f.Errorf("the tip of %q is %v, %v; want %v", log, got, err, want)
	}
}

func anAppendReplacesTheLease(f *fixture) {
	var head journal.Head
	for _, expiry := range []time.Time{f.later(2), f.later(1), {}, f.later(-1)} {
		a := next("log", head, set(journal.Entries, "k", "v"))
		a.LeaseExpiry = expiry
		f.ok(f.store.Append(f.ctx, a))
		f.fails("a stale append", f.store.Append(f.ctx, next("log", head)), journal.ErrConflict)
		head = a.Head
		f.wantTip("log", journal.Tip{Head: head, LeaseExpiry: expiry})
	}
}

func renewNeedsTheHead(f *fixture) {
	old, head := f.write("log"), f.write("log")
	for _, expiry := range []time.Time{f.later(1), f.later(2), {}} {
		tip := journal.Tip{Head: head, LeaseExpiry: expiry}
		f.ok(f.store.Renew(f.ctx, "log", journal.Tip{Head: head}, expiry))
		f.fails("a stale renewal", f.store.Renew(f.ctx, "log", journal.Tip{Head: old}, f.later(3)), journal.ErrConflict)
		f.wantTip("log", tip)
	}
	f.fails("a renewal of no log", f.store.Renew(f.ctx, "other", journal.Tip{Head: head}, f.later(1)), journal.ErrConflict)
	f.ok(f.store.Append(f.ctx, next("log", head)))
}

func aRenewalIsNotUndoneUnseen(f *fixture) {
	head, first, second := f.write("log"), f.later(1), f.later(2)
	f.ok(f.store.Renew(f.ctx, "log", journal.Tip{Head: head}, first))
	seen := journal.Tip{Head: head, LeaseExpiry: first}
	f.ok(f.store.Renew(f.ctx, "log", seen, second))

	a := next("log", head, set(journal.Entries, "k", "v"))
	a.LeaseSeen, a.LeaseExpiry = first, f.later(3)
	f.fails("an append that missed a renewal", f.store.Append(f.ctx, a), journal.ErrConflict)
	f.fails("a renewal that missed one", f.store.Renew(f.ctx, "log", seen, f.later(3)), journal.ErrConflict)
	f.wantTip("log", journal.Tip{Head: head, LeaseExpiry: second})
	a.LeaseSeen = second
	f.ok(f.store.Append(f.ctx, a))
}
