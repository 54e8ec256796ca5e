package compat

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/sidecar"
)

// keptSchema stands for the schema's name in a dump.
const keptSchema = "kept_schema"

// ofTheTool matches the lines of a dump that depend on the version of pg_dump.
var ofTheTool = regexp.MustCompile(`(?m)^(--.*|SET \w+ = .*;|SELECT pg_catalog\.set_config.*|\\.*)\n`)

// dump moves a journal to PostgreSQL, and returns the tables, functions and rows that it has there.
func dump(t *testing.T, dir string) []byte {
	server := pgtest.Shared(t)
	url := server.NewURL()
	_, err := sidecar.Migrate(t.Context(), dir, url, nil)
	check(t, err)
	var programs string
	check(t, server.Connect(t).QueryRow(t.Context(), "SELECT setting FROM pg_config WHERE name = 'BINDIR'").Scan(&programs))
	database, schema, _ := strings.Cut(url, "&schema=")
	script, err := exec.Command(filepath.Join(programs, "pg_dump"), "--dbname", database, "--schema", schema, "--no-owner",
		"--rows-per-insert", "1000").Output()
	check(t, err)
	var file bytes.Buffer
	packer := gzip.NewWriter(&file)
	_, err = io.WriteString(packer, strings.ReplaceAll(ofTheTool.ReplaceAllString(string(script), ""), schema, keptSchema))
	check(t, errors.Join(err, packer.Close()))
	return file.Bytes()
}

// load returns the URL of a copy of a fixture's schema.
func load(t *testing.T, fixture string) (url string) {
	server := pgtest.Shared(t)
	file, err := os.Open(filepath.Join(fixture, dumpFile))
	check(t, err)
	defer file.Close()
	unpacker, err := gzip.NewReader(file)
	check(t, err)
	script, err := io.ReadAll(unpacker)
	check(t, err)
	url = server.NewURL()
	_, schema, _ := strings.Cut(url, "&schema=")
	_, err = server.Connect(t).Exec(t.Context(), "SET check_function_bodies = off;"+strings.ReplaceAll(string(script), keptSchema, schema))
	check(t, err)
	return url
}
