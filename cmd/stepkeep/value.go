package main

import (
	"context"
	"strings"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// makeValue wraps data for a request, and first stores it if it is too large for one.
func (r *remote) makeValue(ctx context.Context, workflowID string, data []byte, isJSON bool) (*stepkeepv1.Value, error) {
	if len(data) <= limit.Inline && isJSON {
		return &stepkeepv1.Value{Kind: &stepkeepv1.Value_Json{Json: string(data)}}, nil
	} else if len(data) <= limit.Inline {
		return &stepkeepv1.Value{Kind: &stepkeepv1.Value_Data{Data: data}}, nil
	}
	return r.writeBlob(ctx, workflowID, data, isJSON)
}

func (r *remote) writeBlob(ctx context.Context, workflowID string, data []byte, isJSON bool) (stored *stepkeepv1.Value, err error) {
	err = r.resend(ctx, func() error {
		stored, err = blob.Write(ctx, r.agent, workflowID, data, isJSON)
		return err
	})
	return stored, err
}

func (r *remote) readBlob(ctx context.Context, workflowID string, ref *stepkeepv1.BlobRef) (data []byte, err error) {
	err = r.resend(ctx, func() error {
		data, err = blob.Read(ctx, r.agent, workflowID, ref)
		return err
	})
	return data, err
}

// readValue returns all of a value's bytes.
func (r *remote) readValue(ctx context.Context, workflowID string, v *stepkeepv1.Value) ([]byte, error) {
	if v.GetBlob() == nil {
		return append([]byte(v.GetJson()), v.GetData()...), nil
	}
	return r.readBlob(ctx, workflowID, v.GetBlob())
}

// printValue writes a value's exact bytes, or none if it cannot read them all.
// Only a terminal gets them escaped.
func (c *cli) printValue(ctx context.Context, r *remote, workflowID string, v *stepkeepv1.Value) error {
	data, err := r.readValue(ctx, workflowID, v)
	if err != nil {
		return err
	}
	if !c.stdout.isTerminal() {
		_, err := c.stdout.Write(data)
		return err
	}
	for line := range strings.Lines(string(data)) {
		display.Line(c.stdout, "%s", strings.TrimSuffix(line, "\n"))
	}
	return nil
}

// valueField shows the start of a value, and if there is more, the command for it.
func valueField(t *display.Table, name string, v *stepkeepv1.Value, command string) {
	if text, whole := display.Value(v); whole {
		t.Field(name, text)
	} else {
		t.Field(name, text, "all of it: "+command)
	}
}

func holdsJSON(v *stepkeepv1.Value) bool { return v.GetJson() != "" || v.GetBlob().GetJson() }
