// Quickstart shows an agent surviving two SIGKILLs.
//
//	go run ./examples/quickstart [DIR]
//
// It starts a sidecar, a local HTTP service and, as a process of its own, an
// agent that counts the lines of the files in DIR and delivers a report. It exits
// with status 0 only if no recorded step ran twice and the report arrived once.
//
// The part to copy is agent.go. The rest stages the crashes.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
)

// serviceVariable holds the service's URL, and makes this program the agent.
const serviceVariable = "QUICKSTART_SERVICE"

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./examples/quickstart [--] [DIR]\nDIR is only read. The default is the source of Go's net/http.")
	}
	flag.Parse()
	if flag.NArg() > 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", printable(err.Error()))
		os.Exit(1)
	}
}

func run(dir string) (err error) {
	if url := os.Getenv(serviceVariable); url != "" {
		go func() {
			// The supervisor holds the other end of the pipe for as long as it lives.
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(1)
		}()
		return agent{dir, url}.run(context.Background())
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer func() {
		if err != nil { // after a signal, whatever failed did so because of it
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	if dir == "" {
		dir, err = defaultDir(ctx)
		if err != nil {
			return err
		}
	}
	return supervise(ctx, dir)
}

// printable keeps a file's name, within an error, from steering the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, s)
}
