package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/identity"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// Progress says how far a move is.
type Progress struct {
	Copied, Verified, Total uint64
	Already                 bool
}

// A move changes two seals in this order, so that there are never two copies that can
// be served, and so that the seals tell a second run what is left:
//
//	   source    destination
//	1            filling      a second run starts again
//	2  leaving   filling      the copy is made and verified
//	3  leaving   filled       a second run verifies it again, and goes on
//	4  moved     filled
//	5  moved                  a second run has nothing to do
//
// The source is sealed before it is read, so the copy cannot fall behind even if a
// lock is lost. Each fill has a new ID, so a source that was unsealed meanwhile, or sent
// elsewhere, no longer vouches for an earlier copy.
type move struct {
	from, to *hold
	// fromName and toName are for the seals, and mean the same in any working directory.
	fromName, toName string
	progress         Progress
	report           func(Progress)
}

// Move moves a journal from one directory or URL to another.
func Move(ctx context.Context, from, to string, report func(Progress)) (Progress, error) {
	return opener(openPlace).move(ctx, from, to, report)
}

func (open opener) move(ctx context.Context, from, to string, report func(Progress)) (_ Progress, err error) {
	m := &move{fromName: fullName(from), toName: fullName(to), report: report}
	if m.fromName == m.toName {
		return m.progress, errors.New("the source and the destination are the same")
	}
	m.from, err = open.hold(ctx, from, false)
	if err != nil {
		return m.progress, err
	}
	defer m.from.Close()
	at := m.from.seal.Stage
	if at != unsealed && at != leaving && at != moved {
		return m.progress, m.from.refusal()
	}
	err = m.from.read(func(source journal.Store) (err error) {
		m.progress.Total, err = logs.Count(ctx, source, math.MaxUint64)
		if err != nil {
			return fmt.Errorf("%s: %w", m.from.name, err)
		}
		if m.progress.Total == 0 {
			return fmt.Errorf("%s has no workflow and no memory, so there is nothing to move; check the name", m.from.name)
		}
		m.to, err = open.hold(ctx, to, at != moved)
		if err != nil && at == moved {
			return m.gone(err)
		}
		if err != nil {
			return err
		}
		defer m.to.Close()
		return m.run(ctx, source)
	})
	return m.progress, err
}

func fullName(where string) string {
	if full, err := filepath.Abs(where); err == nil && !location.IsURL(where) {
		return full
	}
	return location.Show(where)
}

func (m *move) run(ctx context.Context, source journal.Store) error {
	switch {
	case m.to.seal.Stage == filled && m.to.seal.Move == m.from.seal.Move:
		if err := m.verify(ctx, source); err != nil {
			unseal, _ := m.from.remedies()
			return fmt.Errorf("%w; both are sealed: run this again, or to give the move up and serve the source: %s", err, unseal)
		}
	case m.from.seal.Stage == moved:
		return m.confirm(ctx)
	default:
		if err := m.fill(ctx, source); err != nil {
			return err
		}
	}
	if err := m.handOver(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("%w; the copy is whole, so run the same command again to finish", err)
	}
	return nil
}

// fill makes a verified copy. If it fails, the source can be served again and the
// destination cannot: it would pass for a journal in which nothing has happened yet.
func (m *move) fill(ctx context.Context, source journal.Store) error {
	id := rand.Text()
	if err := m.to.claim(ctx, newSeal(filling, id, m.fromName)); err != nil {
		return err
	}
	if err := m.from.reseal(ctx, newSeal(leaving, id, m.toName)); err != nil {
		return err
	}
	err := m.to.write(func(store journal.Store) error {
		if err := copyStore(ctx, source, store, func() { m.advance(&m.progress.Copied) }); err != nil {
			return err
		}
		return identity.Copy(ctx, source, store)
	})
	if errors.Is(err, journal.ErrDamaged) {
		err = fmt.Errorf("%w (stepkeep verify names all the damage, and backup and restore carry the rest)", err)
	} else if err == nil {
		err = m.verify(ctx, source)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	ctx = context.WithoutCancel(ctx)
	if stuck := m.from.reseal(ctx, seal{}); stuck != nil {
		return fmt.Errorf("%w; nothing is lost, but the source may still be sealed, so run the same command again (%w)", err, stuck)
	}
	_ = m.to.erase(ctx) // This only gives the space back, as the next run would.
	return fmt.Errorf("%w; nothing has moved, and %s can be served as before", err, m.from.name)
}

func (m *move) advance(count *uint64) {
	*count++
	m.report(m.progress)
}

func (m *move) verify(ctx context.Context, source journal.Store) error {
	err := m.to.read(func(store journal.Store) error {
		return compareStores(ctx, source, store, func() { m.advance(&m.progress.Verified) })
	})
	if p := m.progress; err == nil && p.Verified != p.Total {
		err = fmt.Errorf("it has %d of the %d workflows and namespaces", p.Verified, p.Total)
	}
	if err != nil {
		return fmt.Errorf("verifying the copy in %s: %w", m.to.name, err)
	}
	return nil
}

// handOver takes the seals from stage 2 or later to stage 5.
func (m *move) handOver(ctx context.Context) error {
	id := m.from.seal.Move
	if err := m.to.reseal(ctx, newSeal(filled, id, m.fromName)); err != nil {
		return err
	}
	if err := m.from.reseal(ctx, newSeal(moved, id, m.toName)); err != nil {
		return err
	}
	return m.to.reseal(ctx, seal{})
}

// confirm is for a move that has nothing left to do. The destination may have been served
// since, so it is not compared.
func (m *move) confirm(ctx context.Context) error {
	vacant, err := m.to.vacant(ctx)
	switch {
	case m.from.seal.Other != m.toName:
		err = errors.New("it cannot move twice")
	case m.to.seal.Stage != unsealed:
		err = m.to.refusal()
	case err == nil && vacant:
		err = fmt.Errorf("%s is empty", m.to.name)
	}
	m.progress.Already = err == nil
	if err != nil {
		return m.gone(err)
	}
	return nil
}

func (m *move) gone(cause error) error {
	return fmt.Errorf("the journal in %s has already moved to %s, so serve that or move it on from there (%w)",
		m.from.name, m.from.seal.Other, cause)
}
