package main

import (
	"bufio"
	"encoding/json"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// lines yields each line with its newline, however long it is.
func lines(output io.Reader) iter.Seq[string] {
	return func(yield func(string) bool) {
		reader := bufio.NewReader(output)
		for {
			line, err := reader.ReadString('\n')
			if line != "" && !yield(line) {
				return
			}
			if err != nil {
				return
			}
		}
	}
}

// An event is a line of `go test -json`. Test is empty in an event about a whole package.
type event struct {
	Action, Package, Test, Output string
}

// readGoTest prints about what go test does without -json: a line for each package that passes,
// and for one that fails, the output of each test that failed or never ended.
func readGoTest(r *report, suite string, output io.Reader) {
	printed := map[string][]event{} // by package, less the output of the tests that passed or were skipped
	for line := range lines(output) {
		var e event
		if json.Unmarshal([]byte(line), &e) != nil {
			r.print(line)
			continue
		}
		ofThisTest := func(other event) bool { return other.Test == e.Test }
		switch e.Action {
		case "build-output":
			r.print(e.Output)
		case "output":
			if !progressLine.MatchString(e.Output) {
				printed[e.Package] = append(printed[e.Package], e)
			}
		case "fail":
			if e.Test == "" {
				r.print(text(printed[e.Package]))
			}
		case "pass", "skip":
			own := slices.DeleteFunc(slices.Clone(printed[e.Package]), func(other event) bool { return !ofThisTest(other) })
			printed[e.Package] = slices.DeleteFunc(printed[e.Package], ofThisTest)
			if e.Test == "" {
				r.print(packageLine.FindString(text(own)))
			} else if e.Action == "skip" {
				r.skip(suite, oneTest, lastMessage(text(own)))
			}
		}
	}
}

var (
	progressLine = regexp.MustCompile(`^=== (RUN|PAUSE|CONT|NAME) `)
	packageLine  = regexp.MustCompile(`(?m)^ok .*\n`)
	loggedLine   = regexp.MustCompile(`(?m)^\s+\S+\.go:\d+: (.+)$`)
)

func text(events []event) string {
	var all strings.Builder
	for _, e := range events {
		all.WriteString(e.Output)
	}
	return all.String()
}

// lastMessage returns what a test logged last, which is the argument of its t.Skip.
func lastMessage(output string) string {
	messages := loggedLine.FindAllStringSubmatch(output, -1)
	if len(messages) == 0 {
		return "the test gives no reason"
	}
	return messages[len(messages)-1][1]
}

var (
	// pytestSkip matches "SKIPPED [3] tests/test_access.py:20: needs openssl on PATH".
	pytestSkip = regexp.MustCompile(`^SKIPPED \[(\d+)\] \S+: (.*)`)
	// nodeSkip matches "﹣ the name of a test (0.2ms) # needs openssl on PATH".
	nodeSkip = regexp.MustCompile(`^\s*﹣ .* \([\d.]+ms\) # (.*)`)
)

// readPytest prints the output in one piece, so that no other suite's lines come between.
func readPytest(r *report, suite string, output io.Reader) {
	var all strings.Builder
	for line := range lines(output) {
		all.WriteString(line)
		if match := pytestSkip.FindStringSubmatch(line); match != nil {
			count, _ := strconv.Atoi(match[1]) // the pattern admits only digits
			for range count {
				r.skip(suite, oneTest, match[2])
			}
		}
	}
	r.print(all.String())
}

// readNodeTest is like readPytest, and leaves out the line for each test that passed.
func readNodeTest(r *report, suite string, output io.Reader) {
	var all strings.Builder
	for line := range lines(output) {
		if match := nodeSkip.FindStringSubmatch(line); match != nil {
			r.skip(suite, oneTest, match[1])
		} else if !strings.HasPrefix(strings.TrimSpace(line), "✔") {
			all.WriteString(line)
		}
	}
	r.print(all.String())
}
