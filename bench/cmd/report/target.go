package main

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A bound is what a ratio is to reach. The zero bound asks for nothing.
type bound struct {
	relation string
	limit    float64
}

func atLeast(limit float64) bound { return bound{"≥", limit} }
func over(limit float64) bound    { return bound{">", limit} }
func atMost(limit float64) bound  { return bound{"≤", limit} }

func (b bound) metBy(ratio float64) bool {
	switch b.relation {
	case "≥":
		return ratio >= b.limit
	case ">":
		return ratio > b.limit
	}
	return ratio <= b.limit
}

// verdict states the bound and whether the ratio meets it.
func (b bound) verdict(ratio float64) string {
	if b == (bound{}) {
		return ""
	}
	stated := b.relation + " " + strconv.FormatFloat(b.limit, 'f', -1, 64) + "x: "
	switch {
	case math.IsNaN(ratio):
		return stated + "not measured"
	case b.metBy(ratio):
		return stated + "met"
	}
	return stated + "**missed**"
}

// times prints a ratio with as many decimals as it takes to agree with its verdicts.
func times(ratio float64, bounds ...bound) string {
	if math.IsNaN(ratio) {
		return "–"
	}
	for decimals := 2; ; decimals++ {
		text := strconv.FormatFloat(ratio, 'f', decimals, 64)
		shown, _ := strconv.ParseFloat(text, 64)
		if !slices.ContainsFunc(bounds, func(b bound) bool { return b.metBy(shown) != b.metBy(ratio) }) {
			return text + "x"
		}
	}
}

// A target holds Stepkeep's plain steps against the best of some peers.
type target struct {
	title     string
	metric    metric
	of        peer // if it is not Stepkeep on Pebble
	against   []peer
	must, aim bound
	// cost makes the ratio say how many times worse Stepkeep is, not better.
	cost bool
}

var targets = []target{
	{title: "p50, times faster than Restate", metric: latency, against: []peer{restate}, must: atLeast(2)},
	{title: "p50, times faster than DBOS on PostgreSQL", metric: latency, against: []peer{dbosPostgres}, must: atLeast(2)},
	{title: "p50, times the floor's", metric: latency, against: []peer{floor}, aim: atMost(1.2), cost: true},
	{title: "steps/s, times the best peer's", metric: steps, against: rivals, must: atLeast(4), aim: atLeast(10)},
	{title: "workflows/s, times the best peer's", metric: workflows, against: rivals, must: atLeast(4), aim: atLeast(10)},
	{title: "kill to next step, times faster than the best peer", metric: resumed, against: rivals, must: atLeast(3), aim: atLeast(10)},
	{title: "disk growth, times less than the best peer's", metric: chatDisk, against: rivals, must: atLeast(10), aim: atLeast(20)},
	{title: "time, times faster than Restate", metric: chatTime, against: []peer{restate}, must: over(1)},
	{title: "server memory, times less than Restate's", metric: memory, against: []peer{restate}, must: atLeast(3), aim: atLeast(5)},
	{
		title:   "p50, times faster than DBOS, both on PostgreSQL",
		metric:  latency,
		of:      shared,
		against: []peer{dbosPostgres},
		must:    atLeast(1),
	},
	{title: "steps/s, times DBOS's, both on PostgreSQL", metric: steps, of: shared, against: []peer{dbosPostgres}, must: atLeast(2)},
}

// A standing is how Stepkeep did on a target.
type standing struct {
	ours, best figure
	ratio      float64  // NaN if there is none
	absent     []string // peers of the target that have no figure
}

func (t target) judge(rs results) standing {
	s := standing{ours: rs.figure(cmp.Or(t.of, stepkeep), t.metric.workload, t.metric.field), ratio: math.NaN()}
	for _, p := range t.against {
		switch f := rs.figure(p, t.metric.workload, t.metric.field); {
		case !f.measured():
			s.absent = append(s.absent, p.title)
		case !s.best.measured() || t.metric.better(f, s.best):
			s.best = f
		}
	}
	// A directory can shrink during a run, and that gives no ratio.
	if s.ours.value <= 0 || s.best.value <= 0 {
		return s
	}
	s.ratio = s.best.value / s.ours.value
	if t.metric.higherIsBetter != t.cost {
		s.ratio = s.ours.value / s.best.value
	}
	return s
}

// opponent says whom the ratio is against, and whom it leaves out.
func (s standing) opponent() string {
	if !s.best.measured() {
		return "–"
	}
	text := s.best.peer.title + ": " + s.best.String()
	if len(s.absent) > 0 {
		text += " (not measured: " + strings.Join(s.absent, "; ") + ")"
	}
	return text
}
