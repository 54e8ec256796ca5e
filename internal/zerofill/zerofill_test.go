package zerofill_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/zerofill"
)

// write writes the parts to a new file, and returns its length after each and its last content.
func write(t *testing.T, name string, parts ...[]byte) (lengths []int, content []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	f, err := zerofill.FS{FS: vfs.Default}.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for _, part := range parts {
		if _, err := f.Write(bytes.Clone(part)); err != nil {
			t.Fatal(err)
		}
		content, err = os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		lengths = append(lengths, len(content))
	}
	return lengths, content
}

func TestAWALGrowsInStridesAndKeepsItsRecords(t *testing.T) {
	const stride = 128 << 10
	parts := [][]byte{[]byte("first"), []byte("second"), bytes.Repeat([]byte("x"), stride), []byte("last")}
	lengths, content := write(t, "000002.log", parts...)
	for i, want := range []int{stride, stride, 2 * stride, 2 * stride} {
		if lengths[i] != want {
			t.Errorf("after write %d the file has %d bytes, want %d", i, lengths[i], want)
		}
	}
	if !bytes.Equal(bytes.TrimRight(content, "\x00"), bytes.Join(parts, nil)) {
		t.Error("the file is not its records followed by zeros")
	}
}

func TestOtherFilesGetNoZeros(t *testing.T) {
	if _, content := write(t, "000003.sst", []byte("table")); string(content) != "table" {
		t.Errorf("the file has %d bytes, want 5", len(content))
	}
}
