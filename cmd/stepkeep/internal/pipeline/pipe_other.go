//go:build !linux && !darwin

package pipeline

import (
	"os"
	"time"
)

func pipeName(*os.File) string { return "" }

func upstreamPipes() []string { return nil }

func hasInput(time.Duration) bool { return true }
