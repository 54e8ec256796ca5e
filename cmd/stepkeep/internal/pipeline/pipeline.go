// Package pipeline lets steps of one workflow be joined by a pipe, although only one of
// them can hold the workflow at a time. Of Stepkeep it imports only locks.
//
// Two things could go wrong. A writer that holds the workflow can fill the pipe, so it
// puts its output aside in a [Spool] while a reader waits. A reader that holds the
// workflow can starve, so it yields to any step that is upstream of it.
package pipeline

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/locks"
)

const (
	// Poll is how often a step checks the locks of the others.
	Poll = 50 * time.Millisecond
	// headStart is how long a reader with no input yet gives a writer to start.
	headStart = 300 * time.Millisecond
)

// A Stage is this process's place in any pipeline.
type Stage struct {
	workflowID string
	reads      bool
	announced  []locks.Lock
}

// Join announces this step to the workflow's other steps on this machine, until [Stage.Leave].
func Join(workflowID string) *Stage {
	s := &Stage{workflowID: workflowID, reads: isPipe(os.Stdin)}
	if s.reads {
		s.announced = append(s.announced, s.lock("reader"))
	}
	for _, output := range []*os.File{os.Stdout, os.Stderr} {
		if isPipe(output) {
			s.announced = append(s.announced, s.lock("writer", pipeName(output)), s.lock("writer"))
		}
	}
	for _, lock := range s.announced {
		lock.Share()
	}
	return s
}

// Leave says that this step is done with the workflow.
func (s *Stage) Leave() {
	for _, lock := range s.announced {
		lock.Unlock()
	}
}

func (s *Stage) lock(parts ...string) locks.Lock {
	return locks.Named(append([]string{"pipeline", s.workflowID}, parts...)...)
}

// isPipe counts a socket too, which is what ksh and Node use for a pipe.
func isPipe(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}

// HasReader reports whether another step, which reads a pipe, wants the workflow.
func (s *Stage) HasReader() bool { return s.lock("reader").Held() }

// HasUpstream reports whether the workflow is wanted by a step whose output leads to this step's input.
func (s *Stage) HasUpstream() bool {
	if !s.reads || !s.lock("writer").Held() {
		return false
	}
	return slices.ContainsFunc(upstreamPipes(), func(pipe string) bool { return s.lock("writer", pipe).Held() })
}

// AwaitInput waits a moment for input, or for a step upstream to appear. A shell starts all the
// parts of a pipeline at once, so this spares most readers from yielding once they have begun.
func (s *Stage) AwaitInput(ctx context.Context) {
	deadline := time.Now().Add(headStart)
	for s.reads && ctx.Err() == nil && time.Now().Before(deadline) {
		if s.HasUpstream() || hasInput(Poll) {
			return
		}
	}
}
