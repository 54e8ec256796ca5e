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
	// maxOutput is how much of each of a command's two outputs is kept. Both then fit in one value, even in base64.
	maxOutput = 64 << 20
	// maxFailedOutput is that limit for a command that fails, whose output must fit in the details of an error.
	maxFailedOutput = limit.ErrorDetails / 3
	// maxText is the longest output that is kept as text. JSON's escapes can make text six times as long.
	maxText = 4 << 20
)

// A transcript is the record of a command that "stepkeep step" ran.
type transcript struct {
	// Command is a hash of the command's words. The words are not kept, since they may hold secrets.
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

// UnmarshalJSON also accepts a result that an operator gave with resolve. A string becomes the
// output, null means no output, and any other value is output as its JSON.
func (t *transcript) UnmarshalJSON(document []byte) error {
	type fields transcript
	err := json.Unmarshal(document, (*fields)(t))
	if err == nil && t.Command != "" {
		return nil
	}
	*t = transcript{}
	if err := json.Unmarshal(document, &t.Stdout.Text); err != nil {
		t.Stdout.Text = string(document) + "\n"
	}
	return nil
}

// failedTranscript returns the transcript in the details of a step's error. If the error is not
// a command's exit, it has none, and failedTranscript returns failure.
func failedTranscript(code string, details []byte, failure error) (transcript, error) {
	var t transcript
	if code != codeExit {
		return t, failure
	}
	err := t.UnmarshalJSON(details)
	return t, err
}

func (s stream) bytes() []byte { return append([]byte(s.Text), s.Base64...) }

// shortened returns a copy of the transcript that fits in the details of an error.
func (t *transcript) shortened() transcript {
	short := *t
	for _, s := range []*stream{&short.Stdout, &short.Stderr} {
		b := s.bytes()
		if len(b) > maxFailedOutput {
			*s = stream{Dropped: len(b)}
			continue
		}
		escaped, _ := json.Marshal(s.Text) // A string always encodes.
		if len(escaped) > maxFailedOutput {
			*s = stream{Base64: b}
		}
	}
	return short
}

// replay writes the recorded output. If some was too large to keep, that is an error for a
// command that succeeded, and only a warning for one that failed.
func (t *transcript) replay(stdout, stderr io.Writer) error {
	dropped := max(t.Stdout.Dropped, t.Stderr.Dropped)
	if dropped > 0 && t.ExitStatus == 0 {
		return fmt.Errorf("its output of %d bytes was over the limit of %d, and was not kept; have such a command write to a file",
			dropped, maxOutput)
	} else if dropped > 0 {
		defer fmt.Fprintf(stderr, "stepkeep: its output of %d bytes was over the limit of %d for a failure, and was not kept\n",
			dropped, maxFailedOutput)
	}
	_, err := stdout.Write(t.Stdout.bytes())
	_, _ = stderr.Write(t.Stderr.bytes()) // There is nowhere to report a failure.
	return err
}

func (t *transcript) status() error {
	if t.ExitStatus != 0 {
		return cmdline.Exit(t.ExitStatus, cmdline.ErrSilent)
	}
	return nil
}

// ignoreBrokenPipe wraps standard output so that it is no failure if the reader has gone. A
// replayed step reads no input, and that must not fail the step that writes to it.
type ignoreBrokenPipe struct{ *cli.Output }

func (w ignoreBrokenPipe) Write(p []byte) (int, error) {
	n, err := w.Output.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		w.Err = nil
		return len(p), nil
	}
	return n, err
}

// bestEffort wraps standard error and ignores its failures, which there is nowhere to report.
type bestEffort struct{ io.Writer }

func (w bestEffort) Write(p []byte) (int, error) {
	_, _ = w.Writer.Write(p)
	return len(p), nil
}

// A recorder passes a command's output on as it comes, and keeps it.
type recorder struct{ stdout, stderr capture }

func newRecorder(stdout, stderr io.Writer) *recorder {
	return &recorder{stdout: capture{to: stdout}, stderr: capture{to: stderr}}
}

func (r *recorder) transcript(words []string, exitStatus int) *transcript {
	return &transcript{Command: fingerprint(words), ExitStatus: exitStatus, Stdout: r.stdout.stream(), Stderr: r.stderr.stream()}
}

// A capture passes on one output, and keeps up to maxOutput bytes of it.
type capture struct {
	to   io.Writer
	kept bytes.Buffer
	size int
}

// Write keeps the output even after its reader has gone, so that the record is whole.
func (t *capture) Write(p []byte) (int, error) {
	t.size += len(p)
	if t.size <= maxOutput {
		t.kept.Write(p)
	}
	_, _ = t.to.Write(p) // The destination remembers a failure.
	return len(p), nil
}

// A stream is one of a command's outputs. It is kept as text if possible, so that operators can read it.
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
