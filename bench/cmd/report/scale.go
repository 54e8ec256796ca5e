package main

import "math"

// A contrast is one measurement of Stepkeep at a small and at a large size.
type contrast struct {
	workload, name, unit string
	title                string
	must                 bound
}

// openBudget is the memory that the open workflows must fit in, in MB.
const openBudget = 512 << 20 / 1e6

func contrasts() []contrast {
	all := []contrast{
		{"long", "step", "ms", "p50 around step 100, and around step n, ms", atMost(1.5)},
		{"long", "tenth", "ms", "mean step of the first tenth, and of the last, ms", bound{}},
		{"many", "start", "ms", "start-up with n/100 finished workflows, and with n, ms", atMost(2)},
	}
	for _, when := range [][2]string{{"list_", ""}, {"restarted_list_", " after a restart"}} {
		for _, filter := range [][2]string{
			{"running", "state running"}, {"parked", "state parked"}, {"completed", "state completed"}, {"name", "name"},
			{"label", "label"},
		} {
			all = append(all, contrast{"many", when[0] + filter[0], "ms", "first page by " + filter[1] + when[1] + ", ms", atMost(2)})
		}
	}
	return append(all,
		contrast{"open", "peak", "mb", "peak memory when idle, and with n open workflows, MB", bound{}},
		contrast{"large", "peak", "mb", "peak memory with n/8 clients moving 32 MiB each, and with n, MB", bound{}},
		contrast{"waiting", "peak", "mb", "256 MiB, and peak memory with n waiting workflows, MB", atMost(1)},
		contrast{"waiting", "cpu", "ms", "time watched while they wait, and the sidecar's CPU time in it, ms", atMost(0.01)},
		contrast{"wake", "loaded", "ms", "p50 of a step, and from a signal to the wake-up of a loaded workflow, ms", atMost(5)},
		contrast{"wake", "unloaded", "ms", "the same for a workflow that a worker has unloaded, ms", atMost(5)},
		contrast{"takeover", "p50", "ms", "100 ms, and p50 from killing a worker until its step runs in another, ms", atMost(1)},
		contrast{"takeover", "slowest", "ms", "100 ms, and the slowest of those, ms", atMost(1)},
		contrast{"loop", "resume", "ms", "p50 of resuming a Loop at turn 10, and at turn n, ms", atMost(1.5)},
		contrast{"loop", "first", "ms", "the first of those after a restart of the sidecar, ms", bound{}},
		contrast{"workspace", "snapshot", "ms", "p50 of git add and commit, and of a checkpoint, with one file changed, ms", atMost(2)},
		contrast{"workspace", "restore", "ms", "p50 of git reset --hard, and of a rewind, with one file changed, ms", atMost(2)},
		contrast{"workspace", "first", "ms", "the first commit of the tree, and its first checkpoint, ms", bound{}},
	)
}

// A scaling is a row of the scale table.
type scaling struct {
	contrast
	small, large figure
	ratio        float64
}

// scalings has the median of the runs' own ratios, as each compares like with like.
func (rs results) scalings() []scaling {
	var rows []scaling
	for _, c := range contrasts() {
		field := func(suffix string) figure { return rs.figure(scale, c.workload, c.name+suffix) }
		ratio := field("_ratio")
		if !ratio.measured() {
			ratio.value = math.NaN()
		}
		row := scaling{c, field("_small_" + c.unit), field("_large_" + c.unit), ratio.value}
		if !row.large.measured() {
			continue
		}
		rows = append(rows, row)
		if c.workload == "open" {
			row.title, row.must = "512 MiB, and peak memory with n open workflows, MB", atMost(1)
			row.small.value, row.ratio = openBudget, row.large.value/openBudget
			rows = append(rows, row)
		}
	}
	return rows
}
