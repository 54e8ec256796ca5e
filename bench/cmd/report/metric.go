package main

import (
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
)

// A peer is anything that is measured. Its kind is its class in the chart.
type peer struct{ name, title, kind string }

var (
	stepkeep     = peer{"stepkeep", "Stepkeep", "plain"}
	guarded      = peer{"stepkeep-guarded", "Stepkeep, guarded", "variant"}
	unary        = peer{"stepkeep-unary", "Stepkeep, unary", "variant"}
	shared       = peer{"stepkeep-postgres", "Stepkeep, PostgreSQL", "variant"}
	floor        = peer{"floor", "Floor", "floor"}
	restate      = peer{"restate", "Restate", "rival"}
	dbosPostgres = peer{"dbos-postgres", "DBOS, PostgreSQL", "rival"}
	dbosSQLite   = peer{"dbos-sqlite-full", "DBOS, SQLite", "rival"}
	temporal     = peer{"temporal-tuned", "Temporal, dev server", "rival"}
	scale        = peer{name: "scale"}
	machine      = peer{name: "machine"}

	// rivals are the other products, set up so that every step is fsynced.
	rivals   = []peer{restate, dbosPostgres, dbosSQLite, temporal}
	compared = slices.Concat([]peer{stepkeep, guarded, unary, shared, floor}, rivals)
)

// A metric is one field of one workload's results.
type metric struct {
	workload, field string
	title           string
	higherIsBetter  bool
}

var (
	latency   = metric{"seq", "p50_ms", "one step, p50, ms", false}
	tail      = metric{"seq", "p99_ms", "one step, p99, ms", false}
	steps     = metric{"conc", "steps_per_s", "concurrent steps/s", true}
	workflows = metric{"short", "workflows_per_s", "short workflows/s", true}
	resumed   = metric{"replay", "kill_to_next_step_ms", "kill to next step, ms", false}
	chatTime  = metric{"chat", "wall_ms", "transcript, ms", false}
	chatDisk  = metric{"chat", "growth_mb", "transcript, disk growth, MB", false}
	memory    = metric{"conc", "server_pss_mb", "server memory after load, MB", false}
	walBytes  = metric{"conc", "wal_bytes_per_step", "PostgreSQL's WAL, bytes a step", false}
	rowBytes  = metric{"conc", "stored_bytes_per_step", "PostgreSQL's tables, bytes a step", false}

	metrics = []metric{latency, tail, steps, workflows, resumed, chatTime, chatDisk, memory, walBytes, rowBytes}
)

func (m metric) better(a, b figure) bool {
	if m.higherIsBetter {
		return a.value > b.value
	}
	return a.value < b.value
}

// winners returns the rivals that beat Stepkeep's plain steps.
func (rs results) winners(m metric) []peer {
	ours := rs.figure(stepkeep, m.workload, m.field)
	var ahead []peer
	for _, f := range rs.figures(m, rivals) {
		if ours.measured() && m.better(f, ours) {
			ahead = append(ahead, f.peer)
		}
	}
	return ahead
}

// number has three significant digits, or all of a longer whole part.
func number(v float64) string {
	if v == 0 || math.Abs(v) >= 99.95 {
		return humanize.Comma(int64(math.Round(v)))
	}
	return strconv.FormatFloat(v, 'f', 2-int(math.Floor(math.Log10(math.Abs(v)))), 64)
}

// String gives the size too, if it is not the workload's full one.
func (f figure) String() string {
	switch {
	case !f.measured():
		return "–"
	case f.reduced:
		return number(f.value) + " (n=" + humanize.Comma(int64(f.n)) + ")"
	}
	return number(f.value)
}
