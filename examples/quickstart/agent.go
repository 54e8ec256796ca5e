package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

const (
	workflowID      = "report"
	deliveryTimeout = 2 * time.Second
)

type report struct {
	Files, Lines int
}

// An agent counts the lines of a directory and delivers a report. It has no
// recovery code, and does not know that it will be killed.
type agent struct {
	dir, serviceURL string
}

func (a agent) run(ctx context.Context) error {
	c, err := client.Dial("")
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = client.Execute(ctx, c, workflowID, a.workflow)
	return err
}

// workflow runs from the top in every execution, and returns the receipt.
func (a agent) workflow(ctx context.Context) (string, error) {
	// The directory can change between executions, so listing it is a step.
	paths, err := client.Run(ctx, "list", func(context.Context) ([][]byte, error) { return listFiles(a.dir) })
	if err != nil {
		return "", err
	}

	r := report{Files: len(paths)}
	for _, path := range paths {
		lines, err := client.Run(ctx, "count", func(ctx context.Context) (int, error) {
			return a.count(ctx, string(path))
		}, client.Input(path))
		if err != nil {
			return "", err
		}
		r.Lines += lines
	}

	// A second delivery would do harm, so this step is guarded. After a crash
	// Stepkeep waits out the timeout, in case the request is still on its way,
	// and then has findDelivery ask the service what happened.
	return client.Run(ctx, "deliver", func(ctx context.Context) (string, error) {
		return a.deliver(ctx, r)
	}, client.Input(r), client.Reconcile(a.findDelivery), client.Timeout(deliveryTimeout), client.Retry(client.RetryPolicy{}))
}

// count stands for a call that costs money, such as one to a model.
func (a agent) count(ctx context.Context, path string) (lines int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	err = a.call(ctx, http.MethodPost, "/count", file, &lines)
	return lines, err
}

func (a agent) deliver(ctx context.Context, r report) (receipt string, err error) {
	body, err := json.Marshal(r)
	if err != nil {
		return "", client.NotDone(err)
	}
	err = a.call(ctx, http.MethodPost, "/deliveries", bytes.NewReader(body), &receipt)
	return receipt, err
}

func (a agent) findDelivery(ctx context.Context) (receipt string, happened bool, err error) {
	err = a.call(ctx, http.MethodGet, "/deliveries", nil, &receipt)
	return receipt, receipt != "", err
}

// call sends a request under the step's idempotency key, and decodes the reply.
func (a agent) call(ctx context.Context, method, path string, body io.Reader, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, a.serviceURL+path, body)
	if err != nil {
		return err
	}
	req.Header.Set(keyHeader, client.Step(ctx).IdempotencyKey)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(reply)
}
