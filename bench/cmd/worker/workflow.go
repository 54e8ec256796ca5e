package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	resultSize = 256
	chatTurn   = 2 << 10
)

// A spec is the input of the one workflow that every system runs.
type spec struct {
	Steps   int
	Shape   shape  `json:",omitempty"`
	Chat    bool   `json:",omitempty"` // step i returns i+1 turns of a chat
	Timed   bool   `json:",omitempty"` // keep the time between step returns
	Effects string `json:",omitempty"` // a file to which each step appends its number
}

// What the workloads see of a workflow. It is global because some systems call
// the workflow and its step by name.
var (
	text     string                          // English, the source of every result
	onStep   = func(int) {}                  // called inside each step, after its effect
	entered  atomic.Pointer[time.Time]       // when body was last entered
	executed atomic.Int64                    // how many steps this process has run
	gaps     atomic.Pointer[[]time.Duration] // of the last timed workflow to finish
	finished = make(chan struct{})           // closed when a body first reaches its end
	finish   = sync.OnceFunc(func() { close(finished) })
)

// body is the workflow whose steps are in sequence. durably must run step(s, i) as one durable step.
func body(s spec, durably func(i int) (string, error)) error {
	start := time.Now()
	entered.Store(&start)
	var times []time.Duration
	last := start
	for i := range s.Steps {
		got, err := durably(i)
		if err != nil {
			return err
		}
		if got != resultOf(s, i) {
			return fmt.Errorf("step %d gave the wrong result", i)
		}
		if s.Timed {
			now := time.Now()
			times, last = append(times, now.Sub(last)), now
		}
	}
	if s.Timed {
		gaps.Store(&times)
	}
	finish()
	return nil
}

func step(s spec, i int) (string, error) {
	executed.Add(1)
	if s.Effects != "" {
		f, err := os.OpenFile(s.Effects, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return "", err
		}
		_, err = fmt.Fprintln(f, i)
		if err := errors.Join(err, f.Close()); err != nil {
			return "", err
		}
	}
	onStep(i)
	return resultOf(s, i), nil
}

// childStep is the one step of child i.
func childStep(i int) (string, error) { return step(spec{}, i) }

func resultOf(s spec, i int) string {
	if s.Chat {
		return text[:(i+1)*chatTurn]
	}
	at := i * resultSize % (len(text) - resultSize)
	return text[at : at+resultSize]
}

// loadText keeps only characters that JSON does not escape, so that a result
// has the same size under every system's default encoding.
func loadText(path string) {
	words := strings.FieldsFunc(string(must(os.ReadFile(path))), func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r)
	})
	text = strings.Join(words, " ")
}
