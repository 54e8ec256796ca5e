package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
)

const keyHeader = "Idempotency-Key"

// A service is the world outside the agent. It removes no duplicates, so it
// would count a file or a delivery that came twice.
//
// It also picks the worst moments to have the agent killed: it leaves one count
// and the first delivery unanswered, and tells the supervisor.
type service struct {
	// stallAt is the number of the count to leave unanswered.
	stallAt int
	stalled chan struct{}

	mu       sync.Mutex
	requests int
	receipts map[string]string // by idempotency key
	tally    tally
}

// A tally is what the service has done.
type tally struct {
	counts, lines, lookups, deliveries int
	delivered                          report
}

func newService(stallAt int) *service {
	return &service{stallAt: stallAt, stalled: make(chan struct{}, 2), receipts: map[string]string{}}
}

func (s *service) totals() tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tally
}

func (s *service) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /count", s.serve(s.count))
	mux.Handle("POST /deliveries", s.serve(s.deliver))
	mux.Handle("GET /deliveries", s.serve(s.findDelivery))
	return mux
}

func (s *service) serve(answer func(*http.Request) (reply any, stall bool, err error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		reply, stall, err := answer(r)
		s.mu.Unlock()
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		case stall:
			s.stalled <- struct{}{}
			<-r.Context().Done()
		default:
			_ = json.NewEncoder(w).Encode(reply) // it fails only if the agent has gone
		}
	}
}

func (s *service) count(r *http.Request) (reply any, stall bool, err error) {
	var lines lineCounter
	if _, err := io.Copy(&lines, r.Body); err != nil {
		return nil, false, err
	}
	s.requests++
	if s.requests == s.stallAt {
		return nil, true, nil
	}
	s.tally.counts++
	s.tally.lines += int(lines)
	return lines, false, nil
}

func (s *service) deliver(r *http.Request) (reply any, stall bool, err error) {
	if err := json.NewDecoder(r.Body).Decode(&s.tally.delivered); err != nil {
		return nil, false, err
	}
	s.tally.deliveries++
	receipt := fmt.Sprintf("receipt-%d", s.tally.deliveries)
	s.receipts[r.Header.Get(keyHeader)] = receipt
	return receipt, s.tally.deliveries == 1, nil
}

func (s *service) findDelivery(r *http.Request) (reply any, stall bool, err error) {
	s.tally.lookups++
	return s.receipts[r.Header.Get(keyHeader)], false, nil
}

// A lineCounter counts the newlines that are written to it, as wc does.
type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte("\n")))
	return len(p), nil
}
