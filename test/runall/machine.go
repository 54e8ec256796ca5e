package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// A machine says what is missing for each part of the tests. An empty string means that nothing is.
// Single tests look for their own programs, through package need.
type machine struct {
	raceLacks, pythonLacks, nodeLacks string
}

func succeeds(program string, args ...string) bool {
	return exec.Command(program, args...).Run() == nil
}

// inspectMachine also turns cgo off if it does not work, as with a C compiler that has no headers.
func inspectMachine() (machine, error) {
	m := machine{pythonLacks: pythonLacks(), nodeLacks: nodeLacks()}
	if succeeds("go", "build", "-race", "runtime/cgo") {
		return m, nil
	}
	m.raceLacks = "a C compiler (apt-get install gcc libc6-dev)"
	return m, os.Setenv("CGO_ENABLED", "0")
}

// hasRecentPip succeeds if Python has a pip that can install into another environment.
const hasRecentPip = "import pip, sys; sys.exit([int(n) for n in pip.__version__.split('.')[:2]] < [22, 3])"

func pythonLacks() string {
	python := cmp.Or(os.Getenv("PYTHON"), "python3")
	switch {
	case !succeeds(python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"):
		return "Python 3.11 or later, as python3 or in PYTHON"
	case !succeeds(python, "-c", "import ensurepip") && !succeeds(python, "-c", hasRecentPip):
		return "Python's venv module or pip 22.3 (apt-get install python3-venv)"
	}
	return ""
}

func nodeLacks() string {
	if !succeeds("node", "-e", "process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)") || !succeeds("npm", "--version") {
		return "Node 20 or later, with npm"
	}
	return ""
}

// setUp builds the binary, and installs the packages of each SDK that the machine can run.
// It also compiles what several suites share, which each would otherwise compile at the same time.
func setUp(r *report, m machine, suites []suite) error {
	commands := [][]string{{"make", "-s", "build"}}
	if m.pythonLacks == "" {
		commands = append(commands, []string{"make", "-s", "-C", "client/python", "env"})
	}
	if m.nodeLacks == "" {
		commands = append(commands, []string{"make", "-s", "-C", "client/typescript", "build"})
	}
	if slices.ContainsFunc(suites, func(s suite) bool { return slices.Contains(s.command, "-race") }) {
		commands = append(commands, []string{"go", "build", "-race", "./sidecar", "./client"})
	}
	for _, words := range commands {
		line := strings.Join(words, " ")
		r.print(line + "\n")
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", line, err)
		}
	}
	return nil
}
