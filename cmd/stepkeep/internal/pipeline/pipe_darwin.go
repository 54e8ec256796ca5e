package pipeline

import (
	"os"
	"strconv"
	"syscall"
)

// pipeName returns the process group, which a shell gives to a whole pipeline. On macOS it stands in for the pipe itself.
func pipeName(*os.File) string { return strconv.Itoa(syscall.Getpgrp()) }

// upstreamPipes returns nothing for a step that also writes a pipe. Two such steps would each yield to the other.
func upstreamPipes() []string {
	if isPipe(os.Stdout) || isPipe(os.Stderr) {
		return nil
	}
	return []string{pipeName(os.Stdin)}
}
