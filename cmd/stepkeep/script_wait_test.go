package main

// The script commands that play a worker, a webhook's endpoint, or an operator
// who copies from the screen.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/stepkeep/stepkeep/client"
)

// approval VARIABLE keeps the first approval's identifier on standard output.
func findApproval(ts *testscript.TestScript, args []string) {
	id := regexp.MustCompile(`ap-[0-9a-f]+`).FindString(ts.ReadFile("stdout"))
	if id == "" {
		ts.Fatalf("no approval was shown")
	}
	ts.Setenv(args[0], id)
}

// paste FILE REGEXP [PLACEHOLDER WORD] has a shell run the match's first group.
func paste(ts *testscript.TestScript, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile(args[0]))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	line := match[1]
	if len(args) > 2 {
		line = regexp.MustCompile(args[2]).ReplaceAllLiteralString(line, args[3])
	}
	ts.Check(ts.Exec("sh", "-c", line))
}

// worker serves "double" at version v1 until the script ends. It doubles the sum
// of its input and the signal "add", and fails if that is negative.
func worker(ts *testscript.TestScript, _ []string) {
	c, err := client.Dial(ts.Getenv("STEPKEEP_ADDR"))
	ts.Check(err)
	w := client.NewWorker(c, client.DrainTime(time.Millisecond))
	client.Register(w, "double", func(ctx context.Context, n int) (int, error) {
		more, err := client.Receive[int](ctx, "add", 0)
		if err == nil && n+more < 0 {
			err = errors.New("it is negative")
		}
		return 2 * (n + more), err
	}, client.Version("v1"))
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- w.Serve(ctx) }()
	ts.Defer(func() {
		stop()
		ts.Check(errors.Join(<-served, c.Close()))
	})
}

// webhook NAME SECRET serves $HOOK, and writes each notification that has a good
// signature to NAME.out, for await.
func webhook(ts *testscript.TestScript, args []string) {
	verifier, err := standardwebhooks.NewWebhook(args[1])
	ts.Check(err)
	out := createFile(ts, args[0]+".out")
	createFile(ts, args[0]+".err")
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil && verifier.Verify(body, r.Header) == nil {
			fmt.Fprintf(out, "%s\n", body)
		}
	}))
	ts.Defer(server.Close)
	processes(ts)[args[0]] = &process{}
	ts.Setenv("HOOK", server.URL)
}
