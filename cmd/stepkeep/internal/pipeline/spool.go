package pipeline

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"os"
	"time"
)

// A Spool passes output on as fast as its reader takes it. When the writer must not wait for
// that reader, the spool keeps the rest in a temporary file until it is flushed.
type Spool struct {
	to           io.Writer
	mustNotBlock func() bool
	chunks       chan []byte
	written      chan struct{}
	rest         *os.File
	err          error
}

// NewSpool returns a spool that calls mustNotBlock whenever its reader is slow. The spool ignores
// write errors, so the writer to must remember them. The caller must call [Spool.Flush].
func NewSpool(to io.Writer, mustNotBlock func() bool) *Spool {
	s := &Spool{to: to, mustNotBlock: mustNotBlock, chunks: make(chan []byte), written: make(chan struct{})}
	go func() {
		defer close(s.written)
		for chunk := range s.chunks {
			_, _ = to.Write(chunk)
		}
	}()
	return s
}

// Write never fails, so that the command runs to its end. Flush reports any loss.
func (s *Spool) Write(p []byte) (int, error) {
	chunk := bytes.Clone(p)
	for s.rest == nil && s.err == nil {
		select {
		case s.chunks <- chunk:
			return len(p), nil
		case <-time.After(Poll):
			if s.mustNotBlock() {
				s.openFile()
			}
		}
	}
	if s.err == nil {
		_, s.err = s.rest.Write(p)
	}
	return len(p), nil
}

func (s *Spool) openFile() {
	s.rest, s.err = os.CreateTemp("", "stepkeep-output-")
	if s.err == nil {
		_ = os.Remove(s.rest.Name()) // Windows refuses this, so Flush tries again.
	}
}

// Flush waits until the reader has been given everything. No Write may follow.
func (s *Spool) Flush() error {
	close(s.chunks)
	<-s.written
	if s.rest == nil {
		return s.err
	}
	defer func() { _ = os.Remove(s.rest.Name()) }()
	defer s.rest.Close()
	_, err := io.Copy(s.to, io.NewSectionReader(s.rest, 0, math.MaxInt64))
	return cmp.Or(s.err, err)
}
