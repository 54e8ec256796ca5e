package remote

import (
	"context"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// MakeValue wraps data as a Value. If the data is too large for a request, it stores it as a blob first.
func (r *Sidecar) MakeValue(ctx context.Context, workflowID string, data []byte, isJSON bool) (*stepkeepv1.Value, error) {
	if len(data) <= limit.Inline && isJSON {
		return &stepkeepv1.Value{Kind: &stepkeepv1.Value_Json{Json: string(data)}}, nil
	}
	if len(data) <= limit.Inline {
		return &stepkeepv1.Value{Kind: &stepkeepv1.Value_Data{Data: data}}, nil
	}
	return r.writeBlob(ctx, workflowID, data, isJSON)
}

func (r *Sidecar) writeBlob(ctx context.Context, workflowID string, data []byte, isJSON bool) (stored *stepkeepv1.Value, err error) {
	err = r.Resend(ctx, func() error {
		stored, err = blob.Write(ctx, r.Agent, workflowID, data, isJSON)
		return err
	})
	return stored, err
}

// ReadBlob downloads a large value.
func (r *Sidecar) ReadBlob(ctx context.Context, workflowID string, ref *stepkeepv1.BlobRef) (data []byte, err error) {
	err = r.Resend(ctx, func() error {
		data, err = blob.Read(ctx, r.Agent, workflowID, ref)
		return err
	})
	return data, err
}

// ReadValue returns all of a value's bytes.
func (r *Sidecar) ReadValue(ctx context.Context, workflowID string, v *stepkeepv1.Value) ([]byte, error) {
	if v.GetBlob() == nil {
		return append([]byte(v.GetJson()), v.GetData()...), nil
	}
	return r.ReadBlob(ctx, workflowID, v.GetBlob())
}

// HoldsJSON says whether a value is JSON, and not raw bytes.
func HoldsJSON(v *stepkeepv1.Value) bool { return v.GetJson() != "" || v.GetBlob().GetJson() }

// OptionalJSON is [Sidecar.MakeValue] for JSON, but returns nil for nil data.
func (r *Sidecar) OptionalJSON(ctx context.Context, workflowID string, data []byte) (*stepkeepv1.Value, error) {
	if data == nil {
		return nil, nil
	}
	return r.MakeValue(ctx, workflowID, data, true)
}
