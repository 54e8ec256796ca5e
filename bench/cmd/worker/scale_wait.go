package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	// idleWindow is how long the sidecar is watched while everything waits.
	idleWindow = 10 * time.Second
	// settling is the time that compactions get to end before that.
	settling = 5 * time.Second
)

// serve runs a worker for one function until stop is called.
func serve(c *client.Client, name string, fn func(context.Context, int) (bool, error), opts ...client.WorkerOption) (stop func()) {
	w := client.NewWorker(c, opts...)
	client.Register(w, name, fn)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { check(w.Serve(ctx)) })
	return func() {
		cancel()
		serving.Wait()
	}
}

// waiting has n workflows wait for a signal, each with a deadline a day away.
func waiting(n int) result {
	s, ctx := startSidecar("waiting"), context.Background()
	defer s.stop()
	var asleep sync.WaitGroup
	asleep.Add(n)
	defer serve(s.client, "wait", func(ctx context.Context, _ int) (bool, error) {
		got, err := client.Receive[bool](ctx, "go", 24*time.Hour)
		if errors.Is(err, client.ErrSuspended) {
			asleep.Done()
		}
		return got, err
	}, client.IdleTime(time.Millisecond), client.Concurrency(fillers))()
	spread(n, callers, func(i int) error { return s.client.Start(ctx, "wait", fmt.Sprint("wait-", i), i) })
	asleep.Wait()

	time.Sleep(settling)
	before := cpuTime(s.cmd.Process.Pid)
	time.Sleep(idleWindow)
	r := result{}
	contrast(r, "cpu", "ms", idleWindow, cpuTime(s.cmd.Process.Pid)-before)
	contrast(r, "peak", "mb", 256<<20/1e6, s.peakMemory())

	check(s.client.Signal(ctx, "wait-0", "go", true))
	if !must(client.Await[bool](ctx, s.client, "wait-0")) {
		fail("a waiting workflow did not get its signal")
	}
	return r
}

// wake times a signal, from before it is sent until Receive has returned it, for
// a workflow that is loaded and for one that is not.
func wake(n int) result {
	s, ctx := startSidecar("wake"), context.Background()
	defer s.stop()
	run := onStepkeep(s.client, plain)
	runAll(run, "warm", 8, spec{Steps: 3})
	steps, _ := timeSteps(run, n)

	r := result{}
	for name, idle := range map[string]time.Duration{"loaded": time.Hour, "unloaded": time.Millisecond} {
		woke := make(chan time.Time)
		stop := serve(s.client, name, func(ctx context.Context, _ int) (bool, error) {
			got, err := client.Receive[bool](ctx, "go", 0)
			if err == nil {
				woke <- time.Now()
			}
			return got, err
		}, client.IdleTime(idle))
		var times []time.Duration
		for i := range n {
			id := fmt.Sprint(name, "-", i)
			check(s.client.Start(ctx, name, id, i))
			s.awaitWaiting(id, name == "loaded")
			sent := time.Now()
			check(s.client.Signal(ctx, id, "go", true))
			times = append(times, (<-woke).Sub(sent))
			must(client.Await[bool](ctx, s.client, id))
		}
		stop()
		contrast(r, name, "ms", percentile(steps, 50), percentile(times, 50))
	}
	return r
}

func (s *sidecar) awaitWaiting(id string, owned bool) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	watch := must(s.operator.WatchWorkflow(ctx, &pb.WatchWorkflowRequest{WorkflowId: id}))
	for {
		if w := must(watch.Recv()).GetWorkflow(); w.GetWaitingSteps() == 1 && (w.GetOwner() != "") == owned {
			return
		}
	}
}

// takeover kills n workers in a step, and times each until another has begun it.
func takeover(n int) result {
	s, ctx := startSidecar("takeover"), context.Background()
	defer s.stop()
	var times []time.Duration
	for i := range n {
		name := fmt.Sprint("job-", i)
		check(s.client.Start(ctx, name, name, i))
		holder := child(must(os.Executable()), "-peer", *peer, "-text", *textFile, "holder", s.client.Addr(), name)
		out := bufio.NewReader(must(holder.StdoutPipe()))
		check(holder.Start())
		must(out.ReadString('\n'))

		began := make(chan time.Time, 1)
		stop := serve(s.client, name, oneStep(func() { began <- time.Now() }))
		time.Sleep(100 * time.Millisecond) // for it to be waiting for work
		if len(began) > 0 {
			fail("%s ran elsewhere while its worker was alive", name)
		}
		killed := time.Now()
		check(holder.Process.Kill())
		times = append(times, (<-began).Sub(killed))
		_ = holder.Wait() // it was killed
		stop()
	}
	r := result{}
	contrast(r, "p50", "ms", 100*time.Millisecond, percentile(times, 50))
	contrast(r, "slowest", "ms", 100*time.Millisecond, percentile(times, 100))
	return r
}

func oneStep(body func()) func(context.Context, int) (bool, error) {
	return func(ctx context.Context, _ int) (bool, error) {
		return true, client.Do(ctx, "step", func(context.Context) error {
			body()
			return nil
		})
	}
}

// holder is the worker that takeover kills. It prints a line from inside the step.
func holder(int) result {
	serve(must(client.Dial(flag.Arg(1))), flag.Arg(2), oneStep(func() {
		emit(result{})
		time.Sleep(timeLimit)
	}))
	time.Sleep(timeLimit)
	return result{"error": "it was not killed"}
}
