package cli

import (
	"io"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
)

// An Env is the global settings and the output. Every command is given the same one, whose
// settings are filled in once the command line has been parsed.
type Env struct {
	Addr    string
	JSON    bool
	Timeout time.Duration
	// AddrTyped says that Addr came from the flag, so suggested commands need the flag too.
	AddrTyped bool

	Stdout *Output
	Stderr io.Writer
}

// Warn writes a line to standard error.
func (c *Env) Warn(format string, args ...any) {
	display.Line(c.Stderr, "stepkeep: "+format, args...)
}

// Print writes a command's answer. With --json that is the reply, which may be nil, and the
// extra members. Otherwise it is the table that fill makes.
func (c *Env) Print(reply proto.Message, fill func(*display.Table), members ...display.Member) error {
	if c.JSON {
		return display.JSON(c.Stdout, reply, members...)
	}
	var t display.Table
	fill(&t)
	return t.Write(c.Stdout)
}

// An Output is standard output. It remembers a failed write, so that no command can
// succeed with its output cut short.
type Output struct {
	File *os.File
	// Err is the error of the last write that failed.
	Err error
}

func (o *Output) Write(p []byte) (int, error) {
	n, err := o.File.Write(p)
	if err != nil {
		o.Err = err
	}
	return n, err
}

func (o *Output) isTerminal() bool {
	info, err := o.File.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
