package pgstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// receiptLife is how long a receipt is kept, so that those of processes that have ended do not pile up.
	receiptLife = 24 * time.Hour
	// sealTime is how long a process waits after a restart or a failover, so that the other
	// processes can find that their commits are lost, and seal the store.
	sealTime = time.Second
)

// A witness notices that the database has gone back in time, as it does when a standby that
// lags is promoted, after a point-in-time recovery, or when a dump is loaded.
//
// Each commit that records something also leaves a receipt, which is its time in a row of the
// table receipts. The process remembers that time, so a row that is older or missing shows
// that the commit is lost. Heads could not show that, as a workflow may have been deleted.
// Nor could positions in the WAL, which go on growing when a dump is loaded.
//
// A row is locked until its commit is durable, so commits that overlap use different rows,
// which are called slots. No process writes to the slot of another, so later commits cannot
// hide a loss. Receipts are checked on each new connection, with each commit and with each heartbeat.
//
// A process that has the store to itself acknowledges nothing to agents, and is no witness.
type witness struct {
	// epoch is that of the store when it was opened. A store in a later epoch has been salvaged
	// or refilled, and is not expected to have this process's receipts.
	epoch int64
	// server is the one that answered the last heartbeat.
	server primary

	mu   sync.Mutex
	own  map[int64]int64 // the time of the last receipt in each slot
	free []int64
	// other is the newest receipt that has been seen of another process. That process may die
	// along with the database, and then only this one can notice that its commits are lost.
	other receipt
}

type receipt struct{ slot, committed int64 }

// known returns the first three arguments of the SQL function witness.
func (w *witness) known() []any {
	w.mu.Lock()
	defer w.mu.Unlock()
	slots := []int64{w.other.slot}
	times := []int64{w.other.committed}
	for slot, committed := range w.own {
		slots = append(slots, slot)
		times = append(times, committed)
	}
	return []any{w.epoch, slots, times}
}

func (w *witness) slots() []int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.AppendSeq([]int64{}, maps.Keys(w.own))
}

// takeSlot returns a slot that no other commit is using.
func (w *witness) takeSlot() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.free) == 0 {
		slot := rand.Int64()
		w.own[slot] = 0
		return slot
	}
	slot := w.free[len(w.free)-1]
	w.free = w.free[:len(w.free)-1]
	return slot
}

// returnSlot frees a slot, and remembers its receipt unless that has no time.
func (w *witness) returnSlot(r receipt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.own[r.slot] = max(w.own[r.slot], r.committed)
	w.free = append(w.free, r.slot)
}

func (w *witness) noteOther(other receipt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if other.committed > w.other.committed {
		w.other = other
	}
}

// commitWitnessed commits the one statement of a batch together with a check of the receipts.
// If the statement records something, it leaves a receipt too. A statement that is being resent may
// find its work done and write nothing, and needs a receipt even so.
func (s *Store) commitWitnessed(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch, args *arguments) error {
	if s.exclusive {
		return conn.SendBatch(ctx, batch).Close()
	}
	slot := s.witness.takeSlot()
	var committed int64
	check := batch.Queue(s.sql.witness, append(s.witness.known(), slot, args.recorded, args.resent)...)
	check.QueryRow(func(row pgx.Row) error { return row.Scan(&committed) })
	err := conn.SendBatch(ctx, batch).Close()
	waitCanceled := conn.PgConn().CustomData()[canceledWait] != nil
	if err != nil || waitCanceled { // The commit will not be acknowledged yet, so losing it would be no loss.
		committed = 0
	}
	s.witness.returnSlot(receipt{slot, committed})
	return err
}

// checkReceipts fails unless this process may go on using the store. It seals one that has lost commits.
func (s *Store) checkReceipts(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, s.sql.witness, append(s.witness.known(), 0, false, false)...)
	refused, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	if refused.Code == codeLost {
		return s.sealLost(ctx, conn)
	}
	return s.explain(refused)
}

// explain puts a failure of the SQL function witness into words, and returns any other as it is.
func (s *Store) explain(refused *pgconn.PgError) error {
	switch refused.Code {
	case codeSealed:
		return s.schema.sealed(refused.Message)
	case codeReplaced:
		return fmt.Errorf("schema %q has been salvaged or replaced since this sidecar started; start the sidecar again", s.schema)
	case codeLost:
		return s.schema.sealed(s.lostSeal)
	}
	return refused
}

// sealLost keeps every process out of a store that has lost commits, and returns why. It takes
// no exclusive lock, as others may be serving the store. Their next commit or heartbeat finds the seal.
func (s *Store) sealLost(ctx context.Context, conn *pgx.Conn) error {
	refusal := s.schema.sealed(s.lostSeal)
	if _, err := conn.Exec(ctx, s.schema.sql("UPDATE stepkeep.store SET seal = $1 WHERE seal = ''"), s.lostSeal); err != nil {
		return fmt.Errorf("%w (the seal is not yet written: %w)", refusal, err)
	}
	return refusal
}

// witnessHeartbeat is the witness's part of a heartbeat.
func (s *Store) witnessHeartbeat(ctx context.Context, conn *pgx.Conn) error {
	if s.exclusive {
		return nil
	}
	w := &s.witness
	var server, unconfirmed primary
	var other receipt
	err := conn.QueryRow(ctx, s.sql.newestReceipt, w.slots()).Scan(&server, &unconfirmed, &other.slot, &other.committed)
	if err != nil {
		return err
	}
	serverChanged := w.server != "" && w.server != server
	if serverChanged && other.committed != 0 {
		sleep(ctx, sealTime)
	}
	if err := s.checkReceipts(ctx, conn); err != nil {
		return err
	}
	w.server = server
	// With a synchronous standby, the primary may show a commit that was never acknowledged. Losing that is no loss.
	if unconfirmed == "" {
		w.noteOther(other)
	}
	return nil
}

// beginWitness notes the store's epoch, and deletes old receipts. The column pruned stands in
// for those, so that a process which still knows of one does not take it for lost.
func (s *Store) beginWitness(ctx context.Context, conn *pgx.Conn) error {
	const prune = `WITH old AS (
			DELETE FROM stepkeep.receipts WHERE slot = ANY (ARRAY(
				SELECT slot FROM stepkeep.receipts WHERE committed < extract(epoch FROM now() - $1::interval) * 1e6 FOR UPDATE SKIP LOCKED))
			RETURNING committed)
		UPDATE stepkeep.store SET pruned = greatest(pruned, (SELECT max(committed) FROM old)) WHERE EXISTS (SELECT FROM old)`
	s.witness.own = map[int64]int64{}
	if _, err := conn.Exec(ctx, s.schema.sql(prune), receiptLife); err != nil {
		return err
	}
	return conn.QueryRow(ctx, s.schema.sql("SELECT epoch FROM stepkeep.store")).Scan(&s.witness.epoch)
}

// nextEpoch begins an epoch that is later than the store's, whatever the clock does.
const nextEpoch = "UPDATE stepkeep.store SET epoch = greatest(extract(epoch FROM now()) * 1e6, epoch + 1)"

// NewEpoch says that the store's losses have been dealt with, on condition that it has this
// seal. A process that opened it earlier will neither use it nor seal it again.
func (s *Store) NewEpoch(ctx context.Context, seal string) error {
	return s.whileSealed(ctx, seal, s.schema.sql(nextEpoch))
}
