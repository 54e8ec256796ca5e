package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// outcome runs suites, and returns all that the report printed.
func outcome(suites ...suite) (printed string, passed bool) {
	var out strings.Builder
	r := &report{out: &out}
	for _, s := range suites {
		runSuite(r, s)
	}
	passed = r.summarize()
	return out.String(), passed
}

func wantText(t *testing.T, printed string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(printed, part) {
			t.Errorf("%q is missing from:\n%s", part, printed)
		}
	}
}

// goSuite returns a suite that tests a new module with these functions.
func goSuite(t *testing.T, functions string) suite {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"go.mod":    "module example.com/sample\ngo 1.26\n",
		"a_test.go": "package sample\nimport \"testing\"\n" + functions,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return goTest("sample", ".").in(dir)
}

func TestSkippedGoTestsAreListedByReason(t *testing.T) {
	printed, passed := outcome(goSuite(t, `
		func TestA(t *testing.T) { t.Log("chatter"); t.Skip("needs jq on PATH") }
		func TestB(t *testing.T) { t.Run("part", func(t *testing.T) { t.Skip("needs jq on PATH") }) }
		func TestC(t *testing.T) { t.Skip("only on Pebble: chatter") }
		func TestD(t *testing.T) { t.Log("chatter") }`))
	wantText(t, printed, "ok  \texample.com/sample", "  needs jq on PATH\n      sample (2 tests)\n")
	if !passed || strings.Contains(printed, "chatter") {
		t.Errorf("passed is %v after:\n%s", passed, printed)
	}
}

func TestAGoSuiteThatFailsShowsWhy(t *testing.T) {
	for want, functions := range map[string]string{
		"the wrong sum":     `func TestA(t *testing.T) { t.Error("the wrong sum") }`,
		"panic: in the way": `func TestA(t *testing.T) { go panic("in the way"); <-t.Context().Done() }`,
		"undefined: absent": `func TestA(t *testing.T) { absent() }`,
	} {
		printed, passed := outcome(goSuite(t, functions))
		wantText(t, printed, want, "make test SUITES='sample'")
		if passed {
			t.Errorf("it passed after:\n%s", printed)
		}
	}
}

func TestSkipsOfPytestAndNodeAreListed(t *testing.T) {
	var out strings.Builder
	r := &report{out: &out}
	readPytest(r, "python", strings.NewReader("SKIPPED [3] tests/test_access.py:20: needs openssl on PATH\n"))
	readNodeTest(r, "typescript", strings.NewReader("✔ one (1.5ms)\n﹣ two (0.2ms) # needs openssl on PATH\n"))
	r.summarize()
	wantText(t, out.String(), "  needs openssl on PATH\n      python (3 tests), typescript (one test)\n")
}

func TestWhatTheMachineLacksIsAFailureOnlyInCI(t *testing.T) {
	for ci, wantPassed := range map[string]bool{"": true, "true": false} {
		t.Setenv("CI", ci)
		printed, passed := outcome(suite{name: "typescript", lacks: "Node"})
		wantText(t, printed, "needs Node")
		if passed != wantPassed {
			t.Errorf("with CI=%s, passed is %v after:\n%s", ci, passed, printed)
		}
	}
}
