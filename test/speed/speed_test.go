//go:build unix

package speed

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar"
)

// A rig is a client of a sidecar on the real disk.
type rig struct {
	*testing.B
	client *client.Client
	syncs  atomic.Int64
	ids    atomic.Int64
}

// newRig adds delay to each fsync of the write-ahead log.
func newRig(b *testing.B, delay time.Duration) *rig {
	r, quiet := &rig{B: b}, slog.New(slog.DiscardHandler)
	disk := faultdisk.Hook(vfs.Default, func(op errorfs.Op) error {
		if faultdisk.SyncsWAL(op) {
			r.syncs.Add(1)
			time.Sleep(delay)
		}
		return nil
	})
	store, err := pebblestore.Open(b.TempDir(), pebblestore.Options{FS: disk, Logger: quiet})
	r.check(err)
	s, err := sidecar.Start(sidecar.Config{Store: store, Listen: "127.0.0.1:0", Logger: quiet})
	r.check(err)
	r.client, err = client.Dial(s.Addr())
	r.check(err)
	b.Cleanup(func() {
		r.check(r.client.Close())
		r.check(s.Close())
		r.check(store.Close())
	})
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) cpu() time.Duration {
	var usage syscall.Rusage
	r.check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measure repeats a round that does a number of units of work, and reports the cost of one unit.
func (r *rig) measure(units int, unit string, round func() error) {
	cpu, syncs := r.cpu(), r.syncs.Load()
	for r.Loop() {
		r.check(round())
	}
	done := float64(units * r.N)
	r.ReportMetric(0, "ns/op")
	r.ReportMetric(float64(r.Elapsed().Microseconds())/done, "µs/"+unit)
	r.ReportMetric(float64((r.cpu()-cpu).Microseconds())/done, "cpu-µs/"+unit)
	r.ReportMetric(float64(r.syncs.Load()-syncs)/done, "fsyncs/"+unit)
}

func (r *rig) execute(body func(context.Context) error) error {
	_, err := client.Execute(r.Context(), r.client, fmt.Sprint(r.ids.Add(1)), func(ctx context.Context) (bool, error) {
		return true, body(ctx)
	})
	return err
}

var result = strings.Repeat("x", 256)

func step(ctx context.Context, options ...client.StepOption) (string, error) {
	return client.Run(ctx, "step", func(context.Context) (string, error) { return result, nil }, options...)
}

func plain(ctx context.Context, _ int) (string, error) { return step(ctx) }

func guarded(ctx context.Context, i int) (string, error) {
	return step(ctx, client.AtMostOnce(), client.Input(i))
}

// inSequence calls each with every number below n, in order.
func inSequence(n int, each func(context.Context, int) (string, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		for i := range n {
			if _, err := each(ctx, i); err != nil {
				return err
			}
		}
		return nil
	}
}

// onEachDisk runs a benchmark on the disk as it is, and as slow as a cloud's volume.
func onEachDisk(b *testing.B, benchmark func(*rig)) {
	b.Run("disk", func(b *testing.B) { benchmark(newRig(b, 0)) })
	b.Run("slow", func(b *testing.B) { benchmark(newRig(b, time.Millisecond)) })
}

func BenchmarkSequentialSteps(b *testing.B) {
	onEachDisk(b, func(r *rig) { r.measure(200, "step", func() error { return r.execute(inSequence(200, plain)) }) })
}

func BenchmarkSequentialGuardedSteps(b *testing.B) {
	onEachDisk(b, func(r *rig) { r.measure(200, "step", func() error { return r.execute(inSequence(200, guarded)) }) })
}

func BenchmarkConcurrentWorkflows(b *testing.B) {
	const workflows, each = 64, 50
	onEachDisk(b, func(r *rig) {
		r.measure(workflows*each, "step", func() error {
			var running errgroup.Group
			for range workflows {
				running.Go(func() error { return r.execute(inSequence(each, plain)) })
			}
			return running.Wait()
		})
	})
}

func BenchmarkShortWorkflows(b *testing.B) {
	const workflows, atOnce = 1000, 64
	onEachDisk(b, func(r *rig) {
		r.measure(workflows, "workflow", func() error {
			var running errgroup.Group
			running.SetLimit(atOnce)
			for range workflows {
				running.Go(func() error { return r.execute(inSequence(3, plain)) })
			}
			return running.Wait()
		})
	})
}

// inParallel calls each with every number below n at once, in a scope of its own.
func inParallel(n int, each func(context.Context, int) (string, error)) func(context.Context) error {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return func(ctx context.Context) error {
		_, err := client.Map(ctx, "item", items, n, each)
		return err
	}
}

func BenchmarkFanOut(b *testing.B) {
	const width = 1000
	body := inParallel(width, plain)
	onEachDisk(b, func(r *rig) { r.measure(width, "step", func() error { return r.execute(body) }) })
}

func BenchmarkFanIn(b *testing.B) {
	body := func(ctx context.Context, i int) (string, error) {
		child, err := client.StartChild[string](ctx, "start", "child", i)
		if err != nil {
			return "", err
		}
		return child.Await(ctx)
	}
	for _, children := range []int{200, 2000} {
		b.Run(fmt.Sprint(children), func(b *testing.B) {
			r := newRig(b, 0)
			worker := client.NewWorker(r.client)
			client.Register(worker, "child", func(context.Context, int) (string, error) { return result, nil })
			var serving errgroup.Group
			serving.Go(func() error { return worker.Serve(b.Context()) })
			b.Cleanup(func() { _ = serving.Wait() })
			r.measure(children, "child", func() error { return r.execute(inParallel(children, body)) })
		})
	}
}
