// Migration copies rows in batches to a rate-limited destination, with a person's
// approval for high-value rows and a lookup by batch ID before any retry.
//
//	go run ./examples/migration               # needs nothing else
//	go run ./examples/migration -manual       # you decide the approvals
//	go run ./examples/migration -worker URL   # only the worker, for the sidecar at $STEPKEEP_ADDR
//
// The first two start a sidecar, a local destination and a worker, and exit with
// status 0 only if every row was written once.
//
// The part to copy is workflow.go. The rest is the stage.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/stepkeep/stepkeep/client"
)

func main() {
	manual := flag.Bool("manual", false, "leave the approvals to stepkeep approve and stepkeep deny")
	url := flag.String("worker", "", "be only a worker, which writes to the destination at this `URL`")
	flag.Parse()
	if flag.NArg() > 0 || *manual && *url != "" {
		fmt.Fprintln(os.Stderr, "usage: go run ./examples/migration [-manual | -worker URL]")
		os.Exit(2)
	}
	if err := run(*url, *manual); err != nil {
		fmt.Fprintln(os.Stderr, "migration:", err)
		os.Exit(1)
	}
}

func run(url string, manual bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer func() {
		if err != nil { // after a signal, whatever failed did so because of it
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	if url == "" {
		return stage(ctx, manual)
	}
	if !strings.HasPrefix(url, "http://") && !strings.HasPrefix(url, "https://") {
		return fmt.Errorf("the destination's URL is %q, and must start with http:// or https://", url)
	}
	c, err := client.Dial("")
	if err != nil {
		return err
	}
	defer c.Close()
	return work(ctx, c, strings.TrimRight(url, "/"))
}
