package workspace

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const onlyPart = "..hi"

// version1 is spelled out, so that it does not follow a change in the encoder.
func version1() string {
	part, content := sha256.Sum256([]byte(onlyPart)), sha256.Sum256([]byte("hi"))
	return "stepkeep workspace\n\x01\x0a\x64\x01" + strings.Repeat("u", 32) + "\x07" +
		"\xed\x03\x01x\x01y\x04" +
		"\x02d1\x02\xc0\x03\x00\x00\x00" +
		"\x04file\x01\xa4\x03\x02" + string(content[:]) + string(part[:8]) + "\x02\x01\x05\x06\x07" +
		"\x03gap\x04\x04" +
		"\x04link\x03\x02to"
}

func blobOf(t *testing.T, data string) []byte {
	t.Helper()
	blob, err := proto.Marshal(&pb.SnapshotData{Parts: []*pb.BlobRef{refOf([]byte(onlyPart))}, Data: []byte(data)})
	if err != nil {
		t.Fatal(err)
	}
	return blob
}

func TestVersion1StaysReadable(t *testing.T) {
	blob := blobOf(t, version1())
	m, err := decode(blob)
	if err != nil {
		t.Fatal(err)
	}
	f := m.root.child("file")
	if m.caps != (caps{10, 100}) || m.undoes.GetSize() != 7 || m.root.ignoreFiles != (ignoreFiles{"x", "y"}) ||
		f.mode != 0o644 || f.size != 2 || f.pieces[0].offset != 2 || f.stamp != (stamp{5, 6, 7}) ||
		m.root.child("d1").mode != 0o700 || m.root.child("gap").why != tooLarge || m.root.child("link").link != "to" {
		t.Errorf("read as %+v with %+v and %+v", m, m.root, f)
	}
	if again, err := m.encode(); err != nil || !bytes.Equal(again, blob) {
		t.Errorf("written again as %q, %v", again, err)
	}
}

func TestAManifestThatCannotBeAppliedSafelyIsRefused(t *testing.T) {
	good := version1()
	named := func(name string) string {
		return strings.Replace(good, "\x02d1", string([]byte{byte(len(name))})+name, 1)
	}
	cases := map[string]string{
		good + "x": "after its end",
		strings.Replace(good, "\n\x01", "\n\x03", 1):             "upgrade Stepkeep",
		strings.Replace(good, "\x02\x01\x05", "\x03\x01\x05", 1): "not in its parts",
		strings.Replace(good, "gap\x04", "gap\x09", 1):           "no known kind",
		strings.Replace(good, "\x02to", "\x00", 1):               "no valid target",
		"a database's snapshot":                                  "not of a workspace",
	}
	for _, name := range []string{"", ".", "..", "../x", "/etc", "a/b", "a\x00", ".git", ".GIT", "file", "z"} {
		cases[named(name)] = "cannot be restored here"
	}
	for end := len(magic); end < len(good); end++ {
		cases[good[:end]] = "damaged"
	}
	for data, want := range cases {
		if _, err := decode(blobOf(t, data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", data, err, want)
		}
	}
}

func TestAStampWithinATickOfTheClockIsNotTrusted(t *testing.T) {
	fine, coarse := time.Unix(1000, 1), time.Unix(1000, 0)
	for _, c := range []struct {
		changed time.Time
		age     time.Duration
		want    bool
	}{{fine, 10 * time.Millisecond, false}, {fine, -time.Hour, false}, {fine, time.Second, true}, {coarse, 2 * time.Second, false}, {coarse, 3 * time.Second, true}} {
		if got := (stamp{ctime: c.changed.UnixNano()}).isStable(c.changed.Add(c.age)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

type onePart struct {
	Store
	data string
}

func (o *onePart) Get(context.Context, *pb.BlobRef) ([]byte, error) { return []byte(o.data), nil }

func TestPiecesOverTheMemoryBudgetAreDownloadedAndCheckedAgain(t *testing.T) {
	m, err := decode(blobOf(t, version1()))
	if err != nil {
		t.Fatal(err)
	}
	f, store := m.root.child("file"), &onePart{data: onlyPart}
	content, err := prefetch(t.Context(), store, []edit{{want: f}}, 1)
	if err != nil || len(content.held) != 0 {
		t.Fatalf("held %d pieces, %v", len(content.held), err)
	}
	another := content
	if data, err := content.read(t.Context(), &f.pieces[0]); err != nil || string(data) != "hi" {
		t.Errorf("got %q, %v", data, err)
	}
	store.data = "..ho"
	if _, err := another.read(t.Context(), &f.pieces[0]); !errors.Is(err, errDamaged) {
		t.Errorf("got %v from a damaged part", err)
	}
}
