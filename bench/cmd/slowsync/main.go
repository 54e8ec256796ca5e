// Command slowsync runs a command as if on a slower disk: each fsync and fdatasync
// of the command and its descendants takes a millisecond longer.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/stepkeep/stepkeep/bench/internal/slowsync"
)

func main() {
	if len(os.Args) < 2 {
		exit(errors.New("usage: slowsync COMMAND [ARGUMENT...]"))
	}
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr

	// The command cannot sync without this process, so a signal to stop goes to the command.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	running, err := slowsync.Start(cmd)
	if err != nil {
		exit(err)
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // It may have just ended.
		}
	}()
	_, err = running.Wait()
	exit(err)
}

// exit passes on the command's own status, if it has one.
func exit(err error) {
	var failed *exec.ExitError
	switch {
	case err == nil:
		os.Exit(0)
	case errors.As(err, &failed) && failed.Exited():
		os.Exit(failed.ExitCode())
	default:
		fmt.Fprintln(os.Stderr, "slowsync:", err)
		os.Exit(1)
	}
}
