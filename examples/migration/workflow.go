package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

const (
	workflowName = "migrate"
	batchSize    = 100
	// highValue is the amount, in cents, from which a person must approve a row.
	highValue = 1_000_000

	writeTimeout = time.Second
	// lookupTimeout is long because a lookup that gives up parks the workflow.
	lookupTimeout = time.Minute
	// deadlineHeader names the time after which the destination must not write.
	// Without that, a dead worker's request could land after the lookup.
	deadlineHeader = "Write-Deadline"
)

// A job is the workflow's input.
type job struct {
	Rows int `json:"rows"`
}

type row struct {
	ID    int `json:"id"`
	Cents int `json:"cents"`
}

// work runs migrations to the destination at url until ctx is done.
func work(ctx context.Context, c *client.Client, url string) error {
	w := client.NewWorker(c)
	// A batch is safe to take up again, so it may outlive more kills than the default.
	client.Register(w, workflowName, migration{url}.run, client.Version("1"), client.MaxCrashes(20))
	return w.Serve(ctx)
}

type migration struct{ url string }

// run copies the rows a batch at a time, and returns how many it has written.
func (m migration) run(ctx context.Context, j job) (written int, err error) {
	for first := 1; first <= j.Rows; first += batchSize {
		last := min(first+batchSize-1, j.Rows)
		ctx := client.Scope(ctx, fmt.Sprintf("rows-%d-%d", first, last))
		rows, err := client.Run(ctx, "read", func(context.Context) ([]row, error) { return readSource(first, last), nil })
		if err != nil {
			return 0, err
		}

		options := []client.StepOption{
			client.Input(rows), client.Timeout(writeTimeout), client.Retry(client.RetryPolicy{MaxAttempts: 20}), client.Reconcile(m.lookUp),
		}
		if valuable := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.Cents < highValue }); len(valuable) > 0 {
			options = append(options, client.RequireApproval(valuable, client.StaleAfter(time.Hour)))
		}
		if err := client.Do(ctx, "write", func(ctx context.Context) error { return m.write(ctx, rows) }, options...); err != nil {
			return 0, err
		}

		written += len(rows)
		if err := client.Progress(ctx, written, j.Rows, "rows"); err != nil {
			return 0, err
		}
	}
	return written, nil
}

// readSource stands in for a query of the old database.
func readSource(first, last int) (rows []row) {
	for id := first; id <= last; id++ {
		r := row{ID: id, Cents: id * 37 % 10_000}
		if id%350 == 0 {
			r.Cents += highValue
		}
		rows = append(rows, r)
	}
	return rows
}

// batchURL has the batch's ID: the step's key, which every attempt shares.
func (m migration) batchURL(ctx context.Context) string {
	return m.url + "/batches/" + client.Step(ctx).IdempotencyKey
}

// write marks no error as NotDone, so lookUp is asked before every retry.
func (m migration) write(ctx context.Context, rows []row) error {
	body, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, m.batchURL(ctx), bytes.NewReader(body))
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	req.Header.Set(deadlineHeader, deadline.Format(time.RFC3339Nano))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusCreated {
		return nil
	}
	refused := fmt.Errorf("the destination answered %s", resp.Status)
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		return client.RetryAfter(refused, time.Duration(seconds)*time.Second)
	}
	return refused
}

// lookUp asks whether the destination has the batch. Only a 404 means no.
func (m migration) lookUp(ctx context.Context) (_ any, found bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.batchURL(ctx), nil)
	if err != nil {
		return nil, false, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, false, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		return nil, false, fmt.Errorf("the lookup answered %s", resp.Status)
	}
	return nil, resp.StatusCode == http.StatusOK, nil
}
