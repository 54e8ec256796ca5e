package cli

import (
	"context"
	"strings"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// PrintValue writes a value's exact bytes, or nothing if it cannot read them all. If the output
// is a terminal, it escapes them.
func (c *Env) PrintValue(ctx context.Context, r *remote.Sidecar, workflowID string, v *stepkeepv1.Value) error {
	data, err := r.ReadValue(ctx, workflowID, v)
	if err != nil {
		return err
	}
	if !c.Stdout.isTerminal() {
		_, err := c.Stdout.Write(data)
		return err
	}
	for line := range strings.Lines(string(data)) {
		display.Line(c.Stdout, "%s", strings.TrimSuffix(line, "\n"))
	}
	return nil
}

// ValueField adds a field with the start of a value. If that is not the whole value, it also
// shows the command that prints all of it.
func ValueField(t *display.Table, name string, v *stepkeepv1.Value, command string) {
	if text, whole := display.Value(v); whole {
		t.Field(name, text)
	} else {
		t.Field(name, text, "all of it: "+command)
	}
}
