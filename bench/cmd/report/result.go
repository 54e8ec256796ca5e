package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// A result is one run of one workload.
type result struct {
	Peer     string
	Workload string
	N        int
	Reduced  bool // N is less than the workload's full size
	Error    string
	// Invocation is the same for all the results of one call of compare.sh or run.sh.
	Invocation string
	fields     map[string]any
}

type results []result

// read adds the results in some JSON lines.
func (rs *results) read(lines string) error {
	for i, line := range strings.Split(strings.TrimPrefix(lines, "\uFEFF"), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var r result
		for _, into := range []any{&r, &r.fields} {
			if err := json.Unmarshal([]byte(line), into); err != nil {
				return fmt.Errorf("line %d is not a result: %w", i+1, err)
			}
		}
		if r.Peer == "" || r.Workload == "" {
			return fmt.Errorf("line %d is not a result: it names no peer or no workload", i+1)
		}
		if earlier := rs.of(r.Peer, r.Workload); r.Error == "" && len(earlier) > 0 && earlier[0].N != r.N {
			return fmt.Errorf("line %d: %q ran %q at sizes %d and %d, which have no common median",
				i+1, r.Peer, r.Workload, earlier[0].N, r.N)
		}
		*rs = append(*rs, r)
	}
	return nil
}

// of returns the runs that succeeded.
func (rs results) of(peer, workload string) results {
	return slices.DeleteFunc(slices.Clone(rs), func(r result) bool { return r.Peer != peer || r.Workload != workload || r.Error != "" })
}

// A figure is the median of one field over a peer's runs.
type figure struct {
	peer    peer
	value   float64
	runs    int // 0 if it was not measured
	n       int
	reduced bool
	// invocations are those that its runs came from, each once.
	invocations []string
}

func (f figure) measured() bool { return f.runs > 0 }

// comparableWith is whether one invocation measured both. A machine's speed drifts too much for any other ratio.
func (f figure) comparableWith(other figure) bool {
	return len(f.invocations) == 1 && slices.Equal(f.invocations, other.invocations)
}

func (rs results) figure(p peer, workload, field string) figure {
	f := figure{peer: p}
	var values []float64
	for _, r := range rs.of(p.name, workload) {
		if v, ok := r.fields[field].(float64); ok {
			values, f.n, f.reduced = append(values, v), r.N, r.Reduced
			if !slices.Contains(f.invocations, r.Invocation) {
				f.invocations = append(f.invocations, r.Invocation)
			}
		}
	}
	f.runs = len(values)
	if f.measured() {
		slices.Sort(values)
		f.value = (values[(f.runs-1)/2] + values[f.runs/2]) / 2
	}
	return f
}

// figures returns those of the peers that have one.
func (rs results) figures(m metric, peers []peer) []figure {
	var found []figure
	for _, p := range peers {
		if f := rs.figure(p, m.workload, m.field); f.measured() {
			found = append(found, f)
		}
	}
	return found
}
