package pebblestore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func TestNothingIsVisibleWhileItsSyncIsBlocked(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("other", []byte("old"))
	var notices atomic.Int32
	defer s.Notify(func(string) { notices.Add(1) })()

	held, release := disk.HoldSyncs(t)
	a := change("log", journal.Head{}, []byte("new"))
	appended := make(chan error, 1)
	go func() { appended <- s.Append(t.Context(), a) }()
	<-held
	poll.Until(t, "Pebble itself shows the write", func() bool {
		head, _ := readHead(s.db, "log")
		return head == a.Head
	})

	scan := func(span journal.Range) func(context.Context) error {
		return func(ctx context.Context) error {
			for _, err := range s.Scan(ctx, span) {
				return err
			}
			return errors.New("the scan is empty")
		}
	}
	reads := map[string]func(context.Context) error{
		"Head":       func(ctx context.Context) error { return errorOf(s.Head(ctx, "log")) },
		"Tip":        func(ctx context.Context) error { return errorOf(s.Tip(ctx, "log")) },
		"Get":        func(ctx context.Context) error { return errorOf(s.Get(ctx, "log", journal.Entries, "k")) },
		"Get index":  func(ctx context.Context) error { return errorOf(s.Get(ctx, "", journal.Index, "log")) },
		"Has":        func(ctx context.Context) error { return errorOf(s.Has(ctx, "log", journal.Entries, []string{"k"})) },
		"Scan":       scan(journal.Range{Log: "log", Space: journal.Entries}),
		"Scan index": scan(journal.Range{Space: journal.Index, Prefix: "log"}),
		"Renew":      func(ctx context.Context) error { return s.Renew(ctx, "log", journal.Tip{Head: a.Head}, time.Time{}) },
		"Snapshot": func(ctx context.Context) error {
			view, err := s.Snapshot(ctx)
			if err == nil {
				view.Close()
			}
			return err
		},
	}
	for name, read := range reads {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if err := read(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s did not wait for the sync: %v", name, err)
		}
		cancel()
	}
	s.want("other", []byte("old"))
	if len(appended) > 0 || notices.Load() > 0 {
		t.Error("the append was announced before its sync")
	}

	release()
	ok(t, <-appended)
	for name, read := range reads {
		if err := read(t.Context()); err != nil {
			t.Errorf("%s after the sync: %v", name, err)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// Nothing can close a store whose sync has failed, so it gets its own process.
func TestAFailedSyncIsFatalAndNeverAcknowledged(t *testing.T) {
	const variable = "PEBBLESTORE_TEST_FATAL"
	if mode := os.Getenv(variable); mode != "" {
		failSync(t, mode)
		return
	}
	for mode, want := range map[string]string{
		"default":   "the store cannot go on",
		"returning": "Fatal: pebble: fatal commit error: input/output error; a read: waiting for the disk",
	} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+mode)
		out, err := child.CombinedOutput()
		if child.ProcessState.ExitCode() != 1 || !strings.Contains(string(out), want) || strings.Contains(string(out), "Append returned") {
			t.Errorf("with the %s Fatal: %v\n%s", mode, err, out)
		}
	}
}

func failSync(t *testing.T, mode string) {
	disk := faultdisk.New()
	var s *Store
	opts := Options{FS: disk}
	if mode == "returning" {
		opts.Fatal = func(err error) {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			fmt.Printf("Fatal: %v; a read: %v\n", err, errorOf(s.Get(ctx, "log", journal.Entries, "k")))
		}
	}
	s, err := Open(dataDir, opts)
	ok(t, err)
	disk.Before(func(op errorfs.Op) error {
		if faultdisk.SyncsWAL(op) {
			return syscall.EIO
		}
		return nil
	})
	fmt.Println("Append returned", s.Append(t.Context(), change("log", journal.Head{}, nil)))
}

// The power fails before each write in turn, from the creation of the directory
// through a restart to the end of Close.
func TestPowerLossKeepsWhatWasAcknowledged(t *testing.T) {
	type crash struct {
		disk         *faultdisk.Disk
		acknowledged uint64
	}
	var (
		mu           sync.Mutex
		crashes      []crash
		acknowledged atomic.Uint64
	)
	disk, luck := faultdisk.New(), rand.New(rand.NewPCG(1, 1))
	disk.Before(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			mu.Lock()
			defer mu.Unlock()
			n := acknowledged.Load()
			crashes = append(crashes, crash{disk.AfterPowerLoss(), n}, crash{disk.AfterUntidyPowerLoss(luck), n})
		}
		return nil
	})
	for range 2 {
		s := open(t, disk)
		for range 2 {
			acknowledged.Store(s.put("log", fmt.Append(nil, acknowledged.Load()+1)).Sequence)
		}
		ok(t, s.Close())
	}

	for _, c := range crashes {
		s := open(t, c.disk)
		head, err := s.Head(t.Context(), "log")
		ok(t, err)
		if head.Sequence < c.acknowledged {
			t.Fatalf("%d appends were acknowledged and %d are left", c.acknowledged, head.Sequence)
		} else if head.Sequence > 0 {
			s.want("log", fmt.Append(nil, head.Sequence))
		}
		ok(t, s.Close())
	}
	t.Logf("%d crash points", len(crashes))
}
