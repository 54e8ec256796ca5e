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
			{"running", "state running"}, {"parked", "state parked"}, {"completed", "state completed"}, {"name", "name"}, {"label", "label"},
		} {
			all = append(all, contrast{"many", when[0] + filter[0], "ms", "first page by " + filter[1] + when[1] + ", ms", atMost(2)})
		}
	}
	return append(all,
		contrast{"open", "peak", "mb", "peak memory when idle, and with n open workflows, MB", bound{}},
		contrast{"large", "peak", "mb", "peak memory with n/8 clients moving 32 MiB each, and with n, MB", bound{}},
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
