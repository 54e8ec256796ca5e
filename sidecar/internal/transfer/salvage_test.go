package transfer

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/identity"
)

func TestASalvageThatIsCutOffIsNotServedAndOneThatEndsRenewsTheIdentity(t *testing.T) {
	live, dir := t.TempDir(), t.TempDir()
	options := pebblestore.Options{MinFree: 1, Logger: quiet}
	store, err := pebblestore.Open(live, options)
	ok(t, err)
	defer store.Close()
	ok(t, identity.Renew(t.Context(), store))
	first, err := identity.Of(t.Context(), store)
	ok(t, err)
	ok(t, identity.Renew(t.Context(), store))
	second, err := identity.Of(t.Context(), store)
	ok(t, err)

	ok(t, os.CopyFS(dir, os.DirFS(live)))
	wals, err := filepath.Glob(filepath.Join(dir, "*.log"))
	ok(t, err)
	newest := wals[len(wals)-1]
	content, err := os.ReadFile(newest)
	ok(t, err)
	damaged := content[:strings.LastIndex(string(content), second)]
	ok(t, os.WriteFile(newest, damaged, 0o600))

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	begun, err := Salvage(canceled, dir)
	if err == nil {
		t.Fatal("a salvage that was canceled succeeded")
	}
	if _, err := pebblestore.Open(dir, options); err == nil || !strings.Contains(err.Error(), "run again: stepkeep salvage") {
		t.Fatalf("opening it gave %v", err)
	}
	kept, err := os.ReadFile(filepath.Join(begun.Kept, filepath.Base(newest)))
	if err != nil || string(kept) != string(damaged) {
		t.Errorf("the damaged file was not kept as it was: %v", err)
	}

	_, err = Salvage(t.Context(), dir)
	ok(t, err)
	salvaged, err := pebblestore.Open(dir, options)
	ok(t, err)
	defer salvaged.Close()
	id, err := identity.Of(t.Context(), salvaged)
	ok(t, err)
	if id == first || id == second {
		t.Error("it has an identity that it had before")
	}
}
