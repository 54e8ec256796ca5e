package pipeline

import (
	"os"
	"strconv"
	"syscall"
)

// pipeName has only the process group to go by, which a shell gives to a whole pipeline.
func pipeName(*os.File) string { return strconv.Itoa(syscall.Getpgrp()) }

// upstreamPipes is empty for a step that writes a pipe too, or two such steps would each give way to the other.
func upstreamPipes() []string {
	if isPipe(os.Stdout) || isPipe(os.Stderr) {
		return nil
	}
	return []string{pipeName(os.Stdin)}
}
