package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

func markdown(rs results) string {
	sections := []string{figureTable(rs), languageTable(rs), targetTable(rs), scaleTable(rs), setupTable(rs), failureTable(rs)}
	return strings.Join(slices.DeleteFunc(sections, func(s string) bool { return s == "" }), "\n")
}

// section is empty if there are no rows.
func section(heading, intro string, header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "## %s\n\n%s\n\n", heading, intro)
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(row, " | "))
	}
	return b.String()
}

func figureTable(rs results) string {
	header := []string{"Workload"}
	var present []peer
	for _, p := range compared {
		if slices.ContainsFunc(metrics, func(m metric) bool { return rs.figure(p, m.workload, m.field).measured() }) {
			present, header = append(present, p), append(header, p.title)
		}
	}
	var rows [][]string
	for _, m := range metrics {
		if len(rs.figures(m, present)) == 0 {
			continue
		}
		row, winners := []string{m.label()}, rs.winners(m)
		var titles []string
		for _, p := range present {
			cell := rs.figure(p, m.workload, m.field).String()
			if slices.Contains(winners, p) {
				cell, titles = "**"+cell+"**", append(titles, p.title)
			}
			row = append(row, cell)
		}
		rows = append(rows, append(row, strings.Join(titles, "; ")))
	}
	return section("Figures",
		"Medians, with every step fsynced. Bold marks a peer that beats Stepkeep's plain steps, and n a size below the full one.",
		append(header, "A peer wins"), rows)
}

func languageTable(rs results) string {
	header := []string{"Peer"}
	for _, m := range foreignMetrics {
		header = append(header, m.label())
	}
	var rows [][]string
	for _, p := range foreign {
		row, measured := []string{p.title}, false
		for _, m := range foreignMetrics {
			f := rs.figure(p, m.workload, m.field)
			row = append(row, f.String())
			measured = measured || f.measured()
		}
		if measured {
			rows = append(rows, row)
		}
	}
	return section("Python and TypeScript", "Medians, with every step fsynced. An embedded store's CPU time is part of the worker's.",
		header, rows)
}

func targetTable(rs results) string {
	if !slices.ContainsFunc(rs, func(r result) bool { return strings.HasPrefix(r.Peer, stepkeep.name) }) {
		return ""
	}
	var rows [][]string
	for _, t := range targets {
		s := t.judge(rs)
		rows = append(rows, []string{
			"`" + t.metric.workload + "`: " + t.title, s.ours.String(), s.opponent(),
			times(s.ratio, t.must, t.aim), t.must.verdict(s.ratio), t.aim.verdict(s.ratio),
		})
	}
	return section("Targets", "Stepkeep's plain steps, as ratios of medians from one invocation of the benchmark.",
		[]string{"Target", "Stepkeep", "Against", "Ratio", "Must", "Aim"}, rows)
}

func scaleTable(rs results) string {
	var rows [][]string
	for _, s := range rs.scalings() {
		n := humanize.Comma(int64(s.large.n))
		if s.large.reduced {
			n += " (reduced)"
		}
		rows = append(rows, []string{
			"`" + s.workload + "`: " + s.title, n, number(s.small.value), number(s.large.value), times(s.ratio, s.must),
			s.must.verdict(s.ratio),
		})
	}
	return section("Scale", "Stepkeep alone. Each ratio is the second figure over the first, within one run.",
		[]string{"Workload", "n", "First", "Second", "Ratio", "Must"}, rows)
}

func setupTable(rs results) string {
	var rows [][]string
	if found := rs.of(machine.name, "hardware"); len(found) > 0 {
		f := found[0].fields
		rows = append(rows,
			[]string{"Machine", literal(fmt.Sprintf("%v, %v cores, %.0f GB, Linux %v", f["cpu"], f["cores"], f["memory_gb"], f["kernel"]))},
			[]string{"Worker", literal(fmt.Sprintf("%v, %v", f["go"], f["sdks"]))})
	}
	for _, kind := range []string{"overwrite", "append"} {
		if f := rs.figure(machine, kind, "p50_ms"); f.measured() {
			rows = append(rows, []string{"Raw fdatasync, " + kind, f.String() + " ms"})
		}
	}
	if f := rs.figure(machine, "slow-overwrite", "p50_ms"); f.measured() {
		rows = append(rows, []string{"Raw fdatasync, overwrite, on the slow disk", f.String() + " ms"})
	}
	for _, p := range slices.Concat(compared, foreign, []peer{{name: scale.name, title: "Scale"}}) {
		if about := rs.about(p); about != "" {
			rows = append(rows, []string{p.title, about})
		}
	}
	return section("Setup", "What the figures were measured on.", []string{"Part", "Details"}, rows)
}

// about says how many runs are behind a peer's medians, and of which versions.
func (rs results) about(p peer) string {
	var runs []int
	var versions []string
	for _, r := range rs {
		if r.Peer != p.name {
			continue
		}
		runs = append(runs, len(rs.of(r.Peer, r.Workload)))
		for _, field := range []string{"version", "sdk", "runtime"} {
			v, ok := r.fields[field].(string)
			if ok && !slices.Contains(versions, literal(v)) {
				versions = append(versions, literal(v))
			}
		}
	}
	if len(runs) == 0 {
		return ""
	}
	count := fmt.Sprint("runs: ", slices.Min(runs))
	if slices.Max(runs) > slices.Min(runs) {
		count += fmt.Sprint(" to ", slices.Max(runs))
	}
	return strings.Join(append(versions, count), "; ")
}

func failureTable(rs results) string {
	var rows [][]string
	for _, r := range rs {
		if r.Error != "" {
			rows = append(rows, []string{literal(r.Peer), literal(r.Workload), literal(r.Error)})
		}
	}
	return section("Failed runs", "These are in no median.", []string{"Peer", "Workload", "Error"}, rows)
}

// literal keeps text from the results plain inside a table cell.
func literal(text string) string {
	var b strings.Builder
	for _, r := range strings.Join(strings.Fields(text), " ") {
		if strings.ContainsRune("\\|`*_[]<>&~", r) {
			b.WriteByte('\\')
		}
		b.WriteRune(r)
	}
	return b.String()
}
