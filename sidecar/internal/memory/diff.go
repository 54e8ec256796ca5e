package memory

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/wI2L/jsondiff"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// maxPathBytes bounds the paths in a diff, each of which repeats the keys above
// it. Past it, the diff replaces the whole value.
const maxPathBytes = 1 << 20

// An edit is one operation of RFC 6902, with the value that it takes away.
type edit struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Old   *any   `json:"old,omitempty"`
	Value *any   `json:"value,omitempty"`
}

// Describe returns the action that the approver of a write is shown.
func (tx *Tx) Describe(d *Draft) txn.Payload {
	return describe(d, tx.WithValue(tx.newest(d.GetKey())).GetJson())
}

func describe(d *Draft, before string) txn.Payload {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(struct { // It all came from JSON, so it encodes.
		Namespace   string `json:"namespace"`
		Key         string `json:"key"`
		BaseVersion uint64 `json:"base_version"`
		Delete      bool   `json:"delete"`
		Diff        []edit `json:"diff"`
	}{d.GetNamespace(), d.GetKey(), d.GetBaseVersion(), d.Value.Bytes == nil, diff([]byte(before), d.Value.Bytes)})
	return txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, bytes.TrimSpace(b.Bytes()))
}

// diff takes an empty document for no value. Numbers keep their digits.
func diff(before, after []byte) []edit {
	old, value := new(any(json.RawMessage(before))), new(any(json.RawMessage(after)))
	if len(before) == 0 {
		return []edit{{Op: jsondiff.OperationAdd, Value: value}}
	}
	if len(after) == 0 {
		return []edit{{Op: jsondiff.OperationRemove, Old: old}}
	}
	whole := []edit{{Op: jsondiff.OperationReplace, Old: old, Value: value}}
	from, to := decodeExactly(before), decodeExactly(after)
	if pathBytes(from, 0)+pathBytes(to, 0) > maxPathBytes || !faithful(before, from) || !faithful(after, to) {
		return whole
	}
	patch, err := jsondiff.CompareWithoutMarshal(from, to)
	if err != nil {
		return whole
	}
	edits := []edit{}
	for _, op := range patch {
		e := edit{Op: op.Type, Path: op.Path}
		if op.Path == "" {
			return whole
		}
		if op.Type != jsondiff.OperationAdd {
			e.Old = &op.OldValue
		}
		if op.Type != jsondiff.OperationRemove {
			e.Value = &op.Value
		}
		edits = append(edits, e)
	}
	return edits
}

func decodeExactly(document []byte) (v any) {
	d := json.NewDecoder(bytes.NewReader(document))
	d.UseNumber()
	_ = d.Decode(&v) // If this fails, faithful reports it.
	return v
}

// faithful reports whether v has every token of its document. It has not if a key
// is repeated, which would hide a value from the approver, and may not have if it
// holds U+FFFD, which is what every lone surrogate decodes to.
func faithful(document []byte, v any) bool {
	tokens := func(document []byte) (n int) {
		d := json.NewDecoder(bytes.NewReader(document))
		d.UseNumber()
		for _, err := d.Token(); err == nil; _, err = d.Token() {
			n++
		}
		return n
	}
	again, err := json.Marshal(v)
	return err == nil && !bytes.ContainsRune(again, utf8.RuneError) && tokens(again) == tokens(document)
}

// pathBytes sums the lengths of the paths of v, whose own is n long, and of all in it.
func pathBytes(v any, n int) int {
	sum := n
	switch v := v.(type) {
	case map[string]any:
		for key, member := range v {
			sum += pathBytes(member, n+1+len(key))
		}
	case []any:
		for _, item := range v {
			sum += pathBytes(item, n+2)
		}
	}
	return sum
}
