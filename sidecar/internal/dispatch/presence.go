package dispatch

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A sidecar that shares its store posts its workers' registrations in the index. Otherwise
// another sidecar would tell an operator that a workflow has no worker.
//
//	'k' sidecar:16 -> expiry:8 pb.AwaitWorkRequest
const (
	presencePrefix = "k"
	// presenceTime is how long a posting lasts. It is renewed after a third of that.
	presenceTime = 15 * time.Second
)

type presence struct {
	// elsewhere holds the registrations that other sidecars have posted.
	elsewhere atomic.Pointer[[]*pb.Registration]

	// Only Poll uses these.
	sidecarID func() []byte
	key       string
	posted    []byte
	renew     time.Time
}

func (w *worker) addRegistrationsTo(set map[string]*pb.Registration) {
	for _, r := range w.registrations {
		set[r.String()] = r
	}
}

// takeRegistrations returns those of the workers that have waited since it was last called.
func (d *Dispatcher) takeRegistrations() (all []*pb.Registration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	set := map[string]*pb.Registration{}
	maps.Copy(set, d.departed)
	for w := range d.workers {
		w.addRegistrationsTo(set)
	}
	d.departed = map[string]*pb.Registration{}
	for _, key := range slices.Sorted(maps.Keys(set)) {
		all = append(all, set[key])
	}
	return all
}

// Poll reads the postings of other sidecars, deletes those that have expired, and brings
// this sidecar's up to date. The store must be shared, and only one goroutine may call it.
func (d *Dispatcher) Poll(ctx context.Context) error {
	p, now := &d.presence, d.store.Now()
	if p.key == "" {
		p.key = presencePrefix + string(p.sidecarID())
	}
	writes, err := d.readPostings(ctx, now)
	if err != nil {
		return err
	}
	registered := txn.Marshal(&pb.AwaitWorkRequest{Registrations: d.takeRegistrations()})
	posts := !bytes.Equal(registered, p.posted) || len(registered) > 0 && !now.Before(p.renew)
	if posts {
		value := append([]byte(txn.Number(now.Add(presenceTime).UnixNano())), registered...)
		writes = append(writes, journal.Write{Space: journal.Index, Key: p.key, Value: value, Delete: len(registered) == 0})
	}
	if len(writes) == 0 {
		return nil
	}
	// This log never has a head, so the append cannot conflict.
	if err := d.store.Append(ctx, &journal.Append{Log: logs.CoordinationPrefix, Writes: writes}); err != nil {
		return err
	}
	if posts {
		p.posted, p.renew = registered, now.Add(presenceTime/3)
	}
	return nil
}

// readPostings takes in what other sidecars have posted, and returns the deletions of the
// postings that have expired.
func (d *Dispatcher) readPostings(ctx context.Context, now time.Time) (expired []journal.Write, _ error) {
	var elsewhere []*pb.Registration
	for pair, err := range d.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: presencePrefix}) {
		if err != nil {
			return nil, err
		}
		expiry, encoded := txn.SplitNumber(string(pair.Value))
		posting := &pb.AwaitWorkRequest{}
		switch {
		case int64(expiry) <= now.UnixNano():
			expired = append(expired, journal.Write{Space: journal.Index, Key: pair.Key, Delete: true})
		case pair.Key != d.presence.key && proto.Unmarshal([]byte(encoded), posting) == nil:
			elsewhere = append(elsewhere, posting.GetRegistrations()...)
		}
	}
	d.presence.elsewhere.Store(&elsewhere)
	return expired, nil
}
