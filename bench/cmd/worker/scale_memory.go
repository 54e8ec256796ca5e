package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

const (
	// hold is half of the default lease, so every lease is renewed meanwhile.
	hold       = 15 * time.Second
	largeValue = 32 << 20
)

// heldOpen keeps n workflows inside their second step at once.
func heldOpen(n int) result {
	s := startSidecar("open")
	defer s.stop()
	run := onStepkeep(s.client, plain)
	runAll(run, "warm", 8, spec{Steps: 3})
	idle := s.peakMemory()

	var arriving sync.WaitGroup
	arriving.Add(n)
	release := make(chan struct{})
	onStep = func(i int) {
		if i == 1 {
			arriving.Done()
			<-release
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		spread(n, n, func(i int) error { return run(fmt.Sprint("open-", i), spec{Steps: 2}) })
	})
	arriving.Wait()
	time.Sleep(hold)
	r := result{}
	contrast(r, "peak", "mb", idle, s.peakMemory())
	close(release)
	running.Wait()
	return r
}

// large compares the sidecar's peak memory when n clients each move a large
// value with that when an eighth as many do.
func large(n int) result {
	// It does not compress, and workflows share no chunks, so one value serves all.
	value := make([]byte, largeValue)
	must(rand.Read(value))
	small, _ := moveValues("few", max(1, n/8), value)
	large, wall := moveValues("all", n, value)
	r := result{"mb_per_s": float64(2*n*largeValue) / 1e6 / wall.Seconds()}
	contrast(r, "peak", "mb", small, large)
	return r
}

// moveValues has n clients record the value at once, then read it back at once.
func moveValues(store string, n int, value []byte) (peak float64, wall time.Duration) {
	s := startSidecar(store)
	defer s.stop()
	everyClient := func(workflow func(context.Context) ([]byte, error)) time.Duration {
		return spread(n, n, func(i int) error {
			c := must(client.Dial(s.client.Addr()))
			defer c.Close()
			got, err := client.Execute(context.Background(), c, fmt.Sprint("large-", i), workflow)
			if err == nil && !bytes.Equal(got, value) {
				return errors.New("a large value came back changed")
			}
			return err
		})
	}
	wall = everyClient(func(context.Context) ([]byte, error) { return value, nil })
	wall += everyClient(func(context.Context) ([]byte, error) { return nil, errors.New("a finished workflow ran again") })
	return s.peakMemory(), wall
}
