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

	python         = peer{name: "stepkeep-python", title: "Stepkeep, Python"}
	pythonAsyncio  = peer{name: "stepkeep-python-asyncio", title: "Stepkeep, Python with asyncio"}
	dbosPython     = peer{name: "dbos-python-sqlite", title: "DBOS, Python, SQLite"}
	dbosPythonWAL  = peer{name: "dbos-python-sqlite-wal", title: "DBOS, Python, SQLite with a WAL"}
	typescript     = peer{name: "stepkeep-typescript", title: "Stepkeep, TypeScript"}
	dbosTypeScript = peer{name: "dbos-typescript-postgres", title: "DBOS, TypeScript, PostgreSQL"}

	// foreign are the peers whose worker is not in Go.
	foreign = []peer{python, pythonAsyncio, dbosPython, dbosPythonWAL, typescript, dbosTypeScript}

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

	fanout         = metric{"fanout", "steps_per_s", "parallel steps/s of one workflow", true}
	faninTime      = metric{"fanin", "wall_large_ms", "awaiting 10n children, ms", false}
	faninNarrowCPU = metric{"fanin", "cpu_small_ms", "CPU for n children, ms", false}
	faninWideCPU   = metric{"fanin", "cpu_large_ms", "CPU for 10n children, ms", false}
	workerCPU      = metric{"conc", "worker_cpu_per_step_ms", "the worker's CPU for a step, ms", false}

	metrics = []metric{
		latency, tail, steps, workflows, resumed, chatTime, chatDisk, memory, walBytes, rowBytes,
		fanout, faninTime, faninNarrowCPU, faninWideCPU,
		latency.onSlowDisk(), steps.onSlowDisk(), fanout.onSlowDisk(),
	}
	foreignMetrics = []metric{latency, tail, steps, workerCPU}
)

// onSlowDisk is the same metric with 1 ms added to each fsync.
func (m metric) onSlowDisk() metric {
	m.workload = "slow-" + m.workload
	return m
}

// label names the metric in a table.
func (m metric) label() string { return "`" + m.workload + "`: " + m.title }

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
