package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const module = "github.com/stepkeep/stepkeep/"

// A suite is one command that runs tests.
type suite struct {
	name    string
	env     []string
	command []string
	// read passes on to the report what the command prints.
	read func(r *report, suite string, output io.Reader)
	// lacks is what the machine lacks to run the suite, and raceLacks what it lacks to run it with the race detector.
	lacks, raceLacks string
}

// ownSuite matches the packages that have suites of their own.
var ownSuite = regexp.MustCompile(`^(sidecar|client|client/conformance|test/e2e)$`)

// unraced matches the packages that run without the race detector. Their tests drive other processes or make
// one call at a time, so it would only make them several times as slow. Every other package runs with it.
var unraced = regexp.MustCompile(`^(cmd|examples|test|internal/workdir|sidecar/internal/(simulation|workflow))(/|$)`)

// bulky matches the tests of packages sidecar and client that move megabytes, one call at a time.
// They run without the race detector for the same reason.
const bulky = "Largest|Longest|Fullest|LinearSpace|ManyLongLinks"

// allSuites returns the slowest suites first, so that the others run beside them.
func allSuites(m machine) ([]suite, error) {
	raced, plain, err := otherPackages()
	if err != nil {
		return nil, err
	}
	shared, err := testsIn("sidecar/shared*_test.go")
	if err != nil {
		return nil, err
	}
	python := suite{
		name:    "python",
		env:     []string{"PYTEST_ADDOPTS=-rfEs " + os.Getenv("PYTEST_ADDOPTS")},
		command: []string{"make", "-s", "-C", "client/python", "test"},
		read:    readPytest,
		lacks:   m.pythonLacks,
	}
	typescript := suite{
		name:    "typescript",
		command: []string{"make", "-s", "-C", "client/typescript", "test"},
		read:    readNodeTest,
		lacks:   m.nodeLacks,
	}
	return []suite{
		python,
		goTest("e2e", "./test/e2e"),
		goTest("packages-raced", raced...).raced(m),
		goTest("packages", plain...),
		goTest("sidecar-pebble", "./sidecar", "-skip", shared+"|"+bulky).on("pebble").raced(m),
		goTest("sidecar-postgres", "./sidecar", "-skip", shared).on("postgres"),
		goTest("go-sdk", "./client", "-skip", bulky).raced(m),
		typescript,
		goTest("conformance", "./client/conformance"),
		goTest("sidecar-shared", "./sidecar", "-run", shared).on("postgres").raced(m),
		goTest("browser", "./...", "-count=1").in("cmd/stepkeep/internal/console/browser"),
		goTest("bulky", "./sidecar", "./client", "-run", bulky, "-skip", shared).on("pebble"),
		goTest("llm-libraries", "./...").in("client/llm/libraries"),
	}, nil
}

// goTest leaves vet to `make lint`, and half of the cores to the other suites.
func goTest(name string, args ...string) suite {
	command := []string{"go", "test", "-json", "-vet=off", "-timeout=15m", fmt.Sprint("-p=", max(1, runtime.GOMAXPROCS(0)/2))}
	return suite{name: name, command: append(command, args...), read: readGoTest}
}

// in runs a Go suite in another module.
func (s suite) in(dir string) suite {
	s.command = slices.Insert(s.command, 1, "-C", dir)
	return s
}

// on chooses the store for the tests of package sidecar.
func (s suite) on(store string) suite {
	s.env = append(s.env, "STEPKEEP_TEST_STORE="+store)
	return s
}

// raced adds the race detector, if the machine can build it.
func (s suite) raced(m machine) suite {
	s.raceLacks = m.raceLacks
	if m.raceLacks == "" {
		s.command = append(s.command, "-race")
		s.env = append(s.env, "GORACE=atexit_sleep_ms=0") // by default, each process sleeps for a second at its end
	}
	return s
}

func (s suite) run(r *report) error {
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Env = append(os.Environ(), s.env...)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	s.read(r, s.name, output)
	return cmd.Wait()
}

// otherPackages returns every package that has tests and no suite of its own.
func otherPackages() (raced, plain []string, _ error) {
	cmd := exec.Command("go", "list", "-f", "{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}", "./...")
	cmd.Stderr = os.Stderr
	listed, err := cmd.Output()
	if err != nil {
		return nil, nil, fmt.Errorf("go list: %w", err)
	}
	for pkg := range strings.FieldsSeq(string(listed)) {
		switch dir := strings.TrimPrefix(pkg, module); {
		case ownSuite.MatchString(dir):
		case unraced.MatchString(dir):
			plain = append(plain, pkg)
		default:
			raced = append(raced, pkg)
		}
	}
	return raced, plain, nil
}

var testFunction = regexp.MustCompile(`(?m)^func (Test\w+)\(`)

// testsIn returns a pattern for -run or -skip that matches exactly the tests in some files.
func testsIn(glob string) (string, error) {
	paths, err := filepath.Glob(glob)
	if err != nil {
		return "", err
	}
	var names []string
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		for _, match := range testFunction.FindAllSubmatch(source, -1) {
			names = append(names, string(match[1]))
		}
	}
	if len(names) == 0 {
		return "", errors.New("there are no tests in " + glob)
	}
	return "^(" + strings.Join(names, "|") + ")$", nil
}
