package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// A sidecar that shares its store posts what its workers serve in the index, so that
// no other tells an operator that a workflow has no worker:
//
//	'k' sidecar:16 -> expiry:8 pb.AwaitWorkRequest
const (
	presencePrefix = "k"
	// presenceTime is how long a posting lasts. It is renewed after a third of that.
	presenceTime = 15 * time.Second
)

type presence struct {
	elsewhere atomic.Pointer[[]*pb.Registration]

	// Only the poll uses these.
	key    string
	posted []byte
	renew  time.Time
}

func (w *worker) addTo(served map[string]*pb.Registration) {
	for _, r := range w.registrations {
		served[r.String()] = r
	}
}

// takeServed returns the registrations of the workers that have waited since it was last called.
func (d *dispatch) takeServed() (all []*pb.Registration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	served := map[string]*pb.Registration{}
	maps.Copy(served, d.served)
	for w := range d.workers {
		w.addTo(served)
	}
	d.served = map[string]*pb.Registration{}
	for _, key := range slices.Sorted(maps.Keys(served)) {
		all = append(all, served[key])
	}
	return all
}

// pollWorkers reads the postings of other sidecars, clears away those that have run
// out, and brings this one's up to date.
func (e *Engine) pollWorkers(ctx context.Context) error {
	p, now := &e.presence, e.store.Now()
	if p.key == "" {
		p.key = presencePrefix + string(e.randomBytes())
	}
	a := &journal.Append{Log: claimMark} // it has no head, so nothing is in conflict
	var elsewhere []*pb.Registration
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: presencePrefix}) {
		posting := &pb.AwaitWorkRequest{}
		switch {
		case err != nil:
			return err
		case len(pair.Value) < 8 || int64(binary.BigEndian.Uint64(pair.Value)) <= now.UnixNano():
			a.Writes = append(a.Writes, journal.Write{Space: journal.Index, Key: pair.Key, Delete: true})
		case pair.Key != p.key && proto.Unmarshal(pair.Value[8:], posting) == nil:
			elsewhere = append(elsewhere, posting.GetRegistrations()...)
		}
	}
	p.elsewhere.Store(&elsewhere)

	served, err := proto.Marshal(&pb.AwaitWorkRequest{Registrations: e.dispatch.takeServed()})
	if err != nil {
		return err
	}
	posts := !bytes.Equal(served, p.posted) || len(served) > 0 && !now.Before(p.renew)
	if posts {
		value := append(binary.BigEndian.AppendUint64(nil, uint64(now.Add(presenceTime).UnixNano())), served...)
		a.Writes = append(a.Writes, journal.Write{Space: journal.Index, Key: p.key, Value: value, Delete: len(served) == 0})
	}
	if len(a.Writes) > 0 {
		err = e.store.Append(ctx, a)
	}
	if posts && err == nil {
		p.posted, p.renew = served, now.Add(presenceTime/3)
	}
	return err
}
