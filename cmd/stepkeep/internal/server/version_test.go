package server

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/google/go-cmp/cmp"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
)

func TestVersionComesFromTheBuild(t *testing.T) {
	build := &debug.BuildInfo{
		GoVersion: "go1.26.1",
		Main:      debug.Module{Version: "v1.2.3"},
		Settings:  []debug.BuildSetting{{Key: "vcs.revision", Value: "c0ffee"}},
	}
	printed := func(asJSON bool) []byte {
		file, err := os.Create(filepath.Join(t.TempDir(), "out"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if err := printVersion(&cli.Env{JSON: asJSON, Stdout: &cli.Output{File: file}}, build); err != nil {
			t.Fatal(err)
		}
		text, err := os.ReadFile(file.Name())
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	var got map[string]any
	if err := json.Unmarshal(printed(true), &got); err != nil {
		t.Fatal(err)
	}
	want := map[string]any{
		"version":         "v1.2.3",
		"commit":          "c0ffee",
		"store_format":    float64(storeFormat),
		"postgres_format": float64(postgresFormat),
		"go":              "go1.26.1",
		"platform":        runtime.GOOS + "/" + runtime.GOARCH,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if table := string(printed(false)); !strings.Contains(table, "v1.2.3") || !strings.Contains(table, "c0ffee") {
		t.Errorf("the table lacks the version or the commit:\n%s", table)
	}
}

func TestVersionNamesTheFormatOfTheLastSchemaFile(t *testing.T) {
	if files, err := os.ReadDir("../../../../journal/pgstore/schema"); err != nil || len(files) != postgresFormat {
		t.Errorf("a new schema has format %d (%v), and version says %d", len(files), err, postgresFormat)
	}
}

func TestVersionNamesTheFormatThatANewStoreGets(t *testing.T) {
	dir := t.TempDir()
	store, err := pebblestore.Open(dir, pebblestore.Options{MinFree: 1})
	if err != nil {
		t.Fatal(err)
	}
	if err := store.Close(); err != nil {
		t.Fatal(err)
	}
	db, err := pebble.Open(dir, &pebble.Options{ReadOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	stamp, closer, err := db.Get([]byte("f"))
	if err != nil {
		t.Fatal(err)
	}
	defer closer.Close()
	if string(stamp) != strconv.Itoa(storeFormat) {
		t.Errorf("a new store has format %s, and version says %d", stamp, storeFormat)
	}
}
