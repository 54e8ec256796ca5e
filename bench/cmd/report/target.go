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
	of        peer // if it is not Stepkeep's Go SDK on Pebble
	against   []peer
	theirs    metric // if the peers' metric is another one
	must, aim bound
	// cost makes the ratio say how many times worse Stepkeep is, not better.
	cost bool
	// ratioField is set if each run measures both figures. The ratio is then the median of this field.
	ratioField string
}

var targets = slices.Concat(goTargets, fanTargets, languageTargets)

var goTargets = []target{
	{title: "p50, times faster than Restate", metric: latency, against: []peer{restate}, must: atLeast(2)},
	{title: "p50, times faster than DBOS on PostgreSQL", metric: latency, against: []peer{dbosPostgres}, must: atLeast(2)},
	{title: "p50, times the floor's", metric: latency, against: []peer{floor}, must: atMost(1.3), aim: atMost(1.1), cost: true},
	{title: "steps/s, times the best peer's", metric: steps, against: rivals, must: atLeast(7), aim: atLeast(10)},
	{title: "workflows/s, times the best peer's", metric: workflows, against: rivals, must: atLeast(8), aim: atLeast(10)},
	{title: "kill to next step, times faster than the best peer", metric: resumed, against: rivals, must: atLeast(3), aim: atLeast(10)},
	{title: "disk growth, times less than the best peer's", metric: chatDisk, against: rivals, must: atLeast(10), aim: atLeast(20)},
	{title: "time, times faster than Restate", metric: chatTime, against: []peer{restate}, must: over(1)},
	{title: "time, times faster than DBOS on SQLite", metric: chatTime, against: []peer{dbosSQLite}, must: atLeast(1), aim: atLeast(2)},
	{title: "server memory, times less than Restate's", metric: memory, against: []peer{restate}, must: atLeast(3), aim: atLeast(5)},
	{
		title:  "p50, times faster than DBOS, both on PostgreSQL",
		metric: latency, of: shared, against: []peer{dbosPostgres},
		must: atLeast(1.2), aim: atLeast(1.5),
	},
	{
		title:  "steps/s, times DBOS's, both on PostgreSQL",
		metric: steps, of: shared, against: []peer{dbosPostgres},
		must: atLeast(4), aim: atLeast(6),
	},
}

// fanTargets hold Stepkeep against itself.
var fanTargets = []target{
	{
		title:  "steps/s, as a share of Stepkeep's in `conc`",
		metric: fanout, against: []peer{stepkeep}, theirs: steps,
		must: atLeast(0.5), aim: atLeast(1),
	},
	{
		title:  "steps/s, as a share of Stepkeep's in `slow-conc`",
		metric: fanout.onSlowDisk(), against: []peer{stepkeep}, theirs: steps.onSlowDisk(),
		must: atLeast(0.5), aim: atLeast(1),
	},
	{
		title:  "CPU for 10n children, times that for n",
		metric: faninWideCPU, against: []peer{stepkeep}, theirs: faninNarrowCPU, ratioField: "cpu_ratio",
		must: atMost(12), aim: atMost(10),
	},
}

// Both ways to set up DBOS for Python sync every step, so the same bounds are shown against each.
var languageTargets = []target{
	{
		title:  "Python's p50, times faster than DBOS on SQLite",
		metric: latency, of: python, against: []peer{dbosPython},
		must: atLeast(4), aim: atLeast(6),
	},
	{
		title:  "Python's p50, times faster than DBOS on SQLite with a WAL",
		metric: latency, of: python, against: []peer{dbosPythonWAL},
		must: atLeast(4), aim: atLeast(6),
	},
	{
		title:  "Python's steps/s, times DBOS's on SQLite",
		metric: steps, of: python, against: []peer{dbosPython},
		must: atLeast(8), aim: atLeast(15),
	},
	{
		title:  "Python's steps/s, times DBOS's on SQLite with a WAL",
		metric: steps, of: python, against: []peer{dbosPythonWAL},
		must: atLeast(8), aim: atLeast(15),
	},
	{
		title:  "TypeScript's steps/s, as a share of Go's",
		metric: steps, of: typescript, against: []peer{stepkeep},
		must: atLeast(0.4), aim: atLeast(0.6),
	},
}

// A standing is how Stepkeep did on a target.
type standing struct {
	ours, best figure
	ratio      float64  // NaN if there is none
	absent     []string // peers of the target that have no figure from the same invocation
}

func (t target) judge(rs results) standing {
	us, theirs := cmp.Or(t.of, stepkeep), cmp.Or(t.theirs, t.metric)
	s := standing{ours: rs.figure(us, t.metric.workload, t.metric.field), ratio: math.NaN()}
	for _, p := range t.against {
		switch f := rs.figure(p, theirs.workload, theirs.field); {
		case !f.comparableWith(s.ours):
			s.absent = append(s.absent, p.title)
		case !s.best.measured() || theirs.better(f, s.best):
			s.best = f
		}
	}
	switch {
	case s.ours.value <= 0 || s.best.value <= 0:
		// A directory can shrink during a run, and that gives no ratio.
	case t.ratioField != "":
		if own := rs.figure(us, t.metric.workload, t.ratioField); own.measured() {
			s.ratio = own.value
		}
	case t.metric.higherIsBetter != t.cost:
		s.ratio = s.ours.value / s.best.value
	default:
		s.ratio = s.best.value / s.ours.value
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
