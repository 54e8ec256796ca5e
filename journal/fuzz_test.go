package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"reflect"
	"testing"
	"time"
)

func FuzzDecodeEvent(f *testing.F) {
	for _, e := range []*Event{
		{},
		{Time: time.Unix(1, 2), Actor: "agent", Version: "v1", Body: []byte("body"), Payload: Ref{1, sha256.Sum256([]byte("42")), 2}},
	} {
		a := NewAppend("log", Head{})
		if err := a.AddEvent(f.Context(), nil, e, []byte("42")[:e.Payload.Size]); err != nil {
			f.Fatal(err)
		}
		f.Add(a.Writes[0].Value)
	}
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, record []byte) {
		e, err := decodeEvent(1, record)
		if err != nil {
			if !errors.Is(err, ErrDamaged) {
				t.Fatal(err)
			}
			return
		}
		if e.Payload.Type != 0 && e.stored[0] != codecChunked {
			payload, err := ReadPayload(t.Context(), nil, "log", e)
			if err == nil && sha256.Sum256(payload) != e.Payload.SHA256 {
				t.Fatalf("the payload %q passed for %x", payload, e.Payload.SHA256)
			}
		}

		// Lengths can be spelled in several ways, so it is the fields that must agree.
		e.chained = e.appendChained(nil)
		again, err := decodeEvent(1, append(append(binary.AppendUvarint(nil, uint64(len(e.chained))), e.chained...), e.stored...))
		if err != nil || !reflect.DeepEqual(again, e) {
			t.Fatalf("%+v came back as %+v, %v", e, again, err)
		}
	})
}

func FuzzDecodeChunk(f *testing.F) {
	for _, plain := range [][]byte{{}, []byte("short"), bytes.Repeat([]byte("compressible "), 50)} {
		f.Add(plain, encodeChunk(plain))
	}
	f.Add([]byte("x"), []byte("\x02\x28\xb5\x2f\xfd\xe0\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, plain, stored []byte) {
		plain = plain[:min(len(plain), maxChunk)]
		h := sha256.Sum256(plain)
		if got, err := decodeChunk(h, encodeChunk(plain)); err != nil || !bytes.Equal(got, plain) {
			t.Fatalf("%q came back as %q, %v", plain, got, err)
		}
		if got, err := decodeChunk(h, stored); err == nil && !bytes.Equal(got, plain) || err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("%q decodes to %q, %v", stored, got, err)
		}
	})
}
