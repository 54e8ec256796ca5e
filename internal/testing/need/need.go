// Package need decides what happens to a test when the machine lacks something that the test
// needs. The test is skipped, and `make test` lists it with the reason. With CI=true the test
// fails instead, so that a build cannot pass by running less.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// runVariable has another value in each run of `make test`. The cache of go test notes which
// variables a test reads, but not which programs it looks for. A test that is skipped reads
// this one, so that the skip is not replayed from the cache after the program is installed.
const runVariable = "STEPKEEP_TEST_RUN"

// Program returns the path of a program on PATH, and stops the test if there is none.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH")
	}
	return path
}

// Missing stops the test. Its message is "needs", followed by what.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("needs " + what)
	}
	_ = os.Getenv(runVariable)
	t.Skip("needs " + what)
}
