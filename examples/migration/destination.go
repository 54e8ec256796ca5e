package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// After quota batches the destination refuses writes for pause.
	quota = 2
	pause = time.Second
	// lostReply is the number of the batch whose reply never arrives.
	lostReply = 5
)

// A destination stands in for the new database's API. It removes no duplicates:
// a batch that is sent twice is written twice.
type destination struct {
	mu      sync.Mutex
	batches map[string]string // the rows in each, in words
	writes  map[int]int       // by row ID
	used    int               // of the quota
	reopens time.Time
}

func newDestination() *destination {
	return &destination{batches: map[string]string{}, writes: map[int]int{}}
}

func (d *destination) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /batches/{id}", d.write)
	mux.HandleFunc("GET /batches/{id}", d.lookUp)
	return mux
}

func (d *destination) write(w http.ResponseWriter, r *http.Request) {
	var rows []row
	deadline, err := time.Parse(time.RFC3339Nano, r.Header.Get(deadlineHeader))
	if err != nil || json.NewDecoder(r.Body).Decode(&rows) != nil || len(rows) == 0 {
		http.Error(w, "a batch needs rows and a deadline", http.StatusBadRequest)
		return
	}
	batch := fmt.Sprintf("rows-%d-%d", rows[0].ID, rows[len(rows)-1].ID)

	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if now.After(deadline) {
		http.Error(w, "the deadline has passed", http.StatusRequestTimeout)
		return
	}
	if d.used == quota {
		d.used, d.reopens = 0, now.Add(pause)
	}
	if now.Before(d.reopens) {
		fmt.Printf("%s: 429 Too Many Requests, retry after %v\n", batch, pause)
		w.Header().Set("Retry-After", strconv.Itoa(int(pause.Seconds())))
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}

	d.used++
	d.batches[r.PathValue("id")] = batch
	for _, row := range rows {
		d.writes[row.ID]++
	}
	if len(d.batches) == lostReply {
		fmt.Printf("%s: written, but the connection drops before the reply\n", batch)
		panic(http.ErrAbortHandler)
	}
	fmt.Printf("%s: written\n", batch)
	w.WriteHeader(http.StatusCreated)
}

func (d *destination) lookUp(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	batch, found := d.batches[r.PathValue("id")]
	if !found {
		http.NotFound(w, r)
		return
	}
	fmt.Printf("%s: found by its batch ID, so not sent again\n", batch)
}

// check returns an error unless rows 1 to n were each written once.
func (d *destination) check(n int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id := 1; id <= n; id++ {
		if d.writes[id] != 1 {
			return fmt.Errorf("row %d was written %d times", id, d.writes[id])
		}
	}
	return nil
}
