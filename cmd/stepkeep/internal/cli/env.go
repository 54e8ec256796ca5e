package cli

import (
	"io"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
)

// An Env is the settings and the output that all commands share.
type Env struct {
	Addr    string
	JSON    bool
	Timeout time.Duration
	// AddrTyped says that addr came from the flag, so suggested commands need it too.
	AddrTyped bool

	Stdout *Output
	Stderr io.Writer
}

// Warn writes a line to standard error.
func (c *Env) Warn(format string, args ...any) {
	display.Line(c.Stderr, "stepkeep: "+format, args...)
}

// Print writes reply and the members if JSON was asked for, and otherwise the table that fill makes.
func (c *Env) Print(reply proto.Message, fill func(*display.Table), members ...display.Member) error {
	if c.JSON {
		return display.JSON(c.Stdout, reply, members...)
	}
	var t display.Table
	fill(&t)
	return t.Write(c.Stdout)
}

// An output remembers a failed write, so that no command can succeed with its
// output cut short.
type Output struct {
	File *os.File
	Err  error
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
