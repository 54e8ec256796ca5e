package shellstep

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/internal/limit"
)

const (
	// maxOutput is how much of each of a command's two outputs is kept. In base64,
	// both fit in a value.
	maxOutput = 64 << 20
	// maxFailedOutput is the same for a failure, whose details are small.
	maxFailedOutput = limit.ErrorDetails / 3
	// maxText is the longest output that is kept as text, which escapes can make six times as long.
	maxText = 4 << 20
)

// A transcript is the record of a command that "stepkeep step" ran.
type transcript struct {
	// Command is the fingerprint of its words, which may hold secrets.
	Command    string `json:"command_sha256"`
	ExitStatus int    `json:"exit_status"`
	Stdout     stream `json:"stdout"`
	Stderr     stream `json:"stderr"`
}

// A stream is one output, as text if it can be, so that operators can read it.
type stream struct {
	Text   string `json:"text,omitempty"`
	Base64 []byte `json:"base64,omitempty"`
	// Dropped is its length, if that was too much to keep.
	Dropped int `json:"dropped,omitempty"`
}

func fingerprint(words []string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}

// UnmarshalJSON also takes a result that an operator gave: a string is the output,
// null is none, and any other value is output as it stands.
func (t *transcript) UnmarshalJSON(document []byte) error {
	type fields transcript
	if json.Unmarshal(document, (*fields)(t)) == nil && t.Command != "" {
		return nil
	}
	*t = (transcript{})
	if json.Unmarshal(document, &t.Stdout.Text) != nil {
		t.Stdout.Text = string(document) + "\n"
	}
	return nil
}

// failedTranscript returns the record in a step's error, or else that error.
func failedTranscript(code string, details []byte, failure error) (t transcript, _ error) {
	if code != codeExit {
		return t, failure
	}
	return t, t.UnmarshalJSON(details)
}

func (s stream) bytes() []byte { return append([]byte(s.Text), s.Base64...) }

// shortened returns the transcript as the details of an error can hold it.
func (t *transcript) shortened() transcript {
	short := *t
	for _, s := range []*stream{&short.Stdout, &short.Stderr} {
		if b := s.bytes(); len(b) > maxFailedOutput {
			*s = stream{Dropped: len(b)}
		} else if escaped, _ := json.Marshal(s.Text); len(escaped) > maxFailedOutput { // a string always encodes
			*s = stream{Base64: b}
		}
	}
	return short
}

// replay writes what was kept. Only for a success is it an error if that is not all.
func (t *transcript) replay(stdout, stderr io.Writer) error {
	if dropped := max(t.Stdout.Dropped, t.Stderr.Dropped); dropped > 0 && t.ExitStatus == 0 {
		return fmt.Errorf("its output of %d bytes was over the limit of %d, and was not kept; have such a command write to a file", dropped, maxOutput)
	} else if dropped > 0 {
		defer fmt.Fprintf(stderr, "stepkeep: its output of %d bytes was over the limit of %d for a failure, and was not kept\n", dropped, maxFailedOutput)
	}
	_, err := stdout.Write(t.Stdout.bytes())
	_, _ = stderr.Write(t.Stderr.bytes()) // there is nowhere to report that
	return err
}

func (t *transcript) status() error {
	if t.ExitStatus != 0 {
		return cmdline.Exit(t.ExitStatus, cmdline.ErrSilent)
	}
	return nil
}

// ignoreBrokenPipe is standard output, for which it is no failure that the reader has gone. A
// replayed step reads no input, and that must not fail the step that writes it.
type ignoreBrokenPipe struct{ *cli.Output }

func (w ignoreBrokenPipe) Write(p []byte) (int, error) {
	n, err := w.Output.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		w.Err = nil
		return len(p), nil
	}
	return n, err
}

// bestEffort is standard error, whose failure there is nowhere to report.
type bestEffort struct{ io.Writer }

func (w bestEffort) Write(p []byte) (int, error) {
	_, _ = w.Writer.Write(p)
	return len(p), nil
}

// A recorder passes a command's output on as it comes, and keeps it.
type recorder struct{ stdout, stderr capture }

func newRecorder(stdout, stderr io.Writer) *recorder {
	return &recorder{capture{to: stdout}, capture{to: stderr}}
}

func (r *recorder) transcript(words []string, exitStatus int) *transcript {
	return &transcript{fingerprint(words), exitStatus, r.stdout.stream(), r.stderr.stream()}
}

type capture struct {
	to   io.Writer
	kept bytes.Buffer
	size int
}

// Write goes on keeping after its reader has gone, so that the record is whole.
func (t *capture) Write(p []byte) (int, error) {
	t.size += len(p)
	if t.size <= maxOutput {
		t.kept.Write(p)
	}
	_, _ = t.to.Write(p) // an output remembers its failure
	return len(p), nil
}

func (t *capture) stream() stream {
	switch b := t.kept.Bytes(); {
	case t.size > maxOutput:
		return stream{Dropped: t.size}
	case len(b) <= maxText && utf8.Valid(b):
		return stream{Text: string(b)}
	default:
		return stream{Base64: b}
	}
}
