package main

import (
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

// runs returns a line for each value.
func runs(p peer, m metric, values ...float64) string {
	var lines string
	for _, v := range values {
		lines += fmt.Sprintf(`{"peer":%q,"workload":%q,"n":100,%q:%v}`+"\n", p.name, m.workload, m.field, v)
	}
	return lines
}

func parse(t *testing.T, lines ...string) results {
	t.Helper()
	var rs results
	if err := rs.read(strings.Join(lines, "\n")); err != nil {
		t.Fatal(err)
	}
	return rs
}

func wantText(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestAFigureIsTheMedianOfItsRuns(t *testing.T) {
	for want, values := range map[float64][]float64{7: {7}, 3: {90, 1, 3}, 2.5: {3, 100, 1, 2}} {
		f := parse(t, runs(stepkeep, latency, values...), runs(restate, latency, 50)).figure(stepkeep, "seq", "p50_ms")
		if f.value != want || f.runs != len(values) {
			t.Errorf("%v gave %v from %d runs, want %v", values, f.value, f.runs, want)
		}
	}
}

func TestAFailedRunIsListedAndInNoMedian(t *testing.T) {
	rs := parse(t, runs(stepkeep, latency, 4), `{"peer":"stepkeep","workload":"seq","n":100,"p50_ms":1,"error":"a|b\n<i>"}`)
	wantText(t, markdown(rs), "| `seq`: one step, p50, ms | 4.00 |", `| stepkeep | seq | a\|b \<i\> |`, "runs: 1 |")
}

func TestEveryTargetIsJudgedFromTheFigures(t *testing.T) {
	rs := parse(t,
		runs(stepkeep, latency, 0.5), runs(restate, latency, 1), runs(dbosPostgres, latency, 0.9), runs(floor, latency, 0.4),
		// Neither the floor nor a variant is a peer to beat.
		runs(stepkeep, steps, 20000), runs(floor, steps, 50000), runs(guarded, steps, 19000),
		runs(restate, steps, 3000), runs(dbosPostgres, steps, 4000), runs(dbosSQLite, steps, 2000), runs(temporal, steps, 100),
		runs(stepkeep, workflows, 6000), runs(restate, workflows, 600),
		runs(stepkeep, resumed, 200), runs(restate, resumed, 1300), runs(dbosSQLite, resumed, 500),
		runs(stepkeep, chatDisk, 2), runs(restate, chatDisk, 30), runs(temporal, chatDisk, 42),
		runs(stepkeep, chatTime, 900), runs(restate, chatTime, 900), runs(dbosSQLite, chatTime, 1350),
		runs(stepkeep, memory, 50), runs(restate, memory, 300), runs(dbosPostgres, memory, 40),
		runs(shared, latency, 1), runs(shared, steps, 10000),
	)
	wantText(t, targetTable(rs),
		"| 0.500 | Restate: 1.00 | 2.00x | ≥ 2x: met |  |",
		"| 0.500 | DBOS, PostgreSQL: 0.900 | 1.80x | ≥ 2x: **missed** |  |",
		"| 0.500 | Floor: 0.400 | 1.25x | ≤ 1.3x: met | ≤ 1.1x: **missed** |",
		"| 20,000 | DBOS, PostgreSQL: 4,000 | 5.00x | ≥ 7x: **missed** | ≥ 10x: **missed** |",
		"| Restate: 600 (not measured: DBOS, PostgreSQL; DBOS, SQLite; Temporal, dev server) | 10.00x | ≥ 8x: met | ≥ 10x: met |",
		"| 200 | DBOS, SQLite: 500 (", "| 2.50x | ≥ 3x: **missed** | ≥ 10x: **missed** |",
		"| 15.00x | ≥ 10x: met | ≥ 20x: **missed** |",
		"| 1.00x | > 1x: **missed** |",
		"| 900 | DBOS, SQLite: 1,350 | 1.50x | ≥ 1x: met | ≥ 2x: **missed** |",
		"| 50.0 | Restate: 300 | 6.00x | ≥ 3x: met | ≥ 5x: met |",
		"| 1.00 | DBOS, PostgreSQL: 0.900 | 0.90x | ≥ 1.2x: **missed** | ≥ 1.5x: **missed** |",
		"| 10,000 | DBOS, PostgreSQL: 4,000 | 2.50x | ≥ 4x: **missed** | ≥ 6x: **missed** |",
	)
}

func TestFanoutIsHeldAgainstConcOnTheSameDisk(t *testing.T) {
	rs := parse(t,
		runs(stepkeep, steps, 10000), runs(stepkeep, fanout, 12000),
		runs(stepkeep, steps.onSlowDisk(), 8000), runs(stepkeep, fanout.onSlowDisk(), 2000),
	)
	wantText(t, targetTable(rs),
		"in `conc` | 12,000 | Stepkeep: 10,000 | 1.20x | ≥ 0.5x: met | ≥ 1x: met |",
		"in `slow-conc` | 2,000 | Stepkeep: 8,000 | 0.25x | ≥ 0.5x: **missed** | ≥ 1x: **missed** |",
	)
}

func TestFaninTakesTheMedianOfEachRunsOwnRatio(t *testing.T) {
	fanin := `{"peer":"stepkeep","workload":"fanin","n":200,"cpu_small_ms":%v,"cpu_large_ms":%v,"cpu_ratio":%v}`
	rs := parse(t, fmt.Sprintf(fanin, 100, 1100, 11), fmt.Sprintf(fanin, 200, 1800, 9), fmt.Sprintf(fanin, 300, 3900, 13))
	wantText(t, targetTable(rs), "| 1,800 | Stepkeep: 200 | 11.00x | ≤ 12x: met | ≤ 10x: **missed** |")
}

func TestEachLanguageIsHeldAgainstItsOwnPeers(t *testing.T) {
	rs := parse(t,
		runs(python, latency, 1), runs(dbosPython, latency, 5), runs(dbosPythonWAL, latency, 2), runs(dbosSQLite, latency, 0.4),
		runs(python, steps, 3000), runs(dbosPython, steps, 200), runs(dbosPythonWAL, steps, 500),
		runs(typescript, steps, 5000), runs(stepkeep, steps, 10000),
	)
	wantText(t, markdown(rs),
		"| Stepkeep, Python | 1.00 | – | 3,000 | – |",
		"| 1.00 | DBOS, Python, SQLite: 5.00 | 5.00x | ≥ 4x: met | ≥ 6x: **missed** |",
		"| 1.00 | DBOS, Python, SQLite with a WAL: 2.00 | 2.00x | ≥ 4x: **missed** |",
		"| 3,000 | DBOS, Python, SQLite: 200 | 15.00x | ≥ 8x: met | ≥ 15x: met |",
		"| 3,000 | DBOS, Python, SQLite with a WAL: 500 | 6.00x | ≥ 8x: **missed** |",
		"| 5,000 | Stepkeep: 10,000 | 0.50x | ≥ 0.4x: met | ≥ 0.6x: **missed** |",
	)
}

func TestARatioNeedsBothFiguresFromOneInvocation(t *testing.T) {
	line := func(p peer, invocation string) string {
		return fmt.Sprintf(`{"peer":%q,"workload":"seq","n":100,"p50_ms":1,"invocation":%q}`, p.name, invocation)
	}
	against := target{metric: latency, against: []peer{floor}}
	if ratio := against.judge(parse(t, line(stepkeep, "a"), line(floor, "a"))).ratio; ratio != 1 {
		t.Errorf("one invocation gave the ratio %v, want 1", ratio)
	}
	for name, rs := range map[string]results{
		"one each":  parse(t, line(stepkeep, "a"), line(floor, "b")),
		"two mixed": parse(t, line(stepkeep, "a"), line(floor, "a"), line(stepkeep, "b"), line(floor, "b")),
	} {
		if ratio := against.judge(rs).ratio; !math.IsNaN(ratio) {
			t.Errorf("%s: the ratio is %v, want none", name, ratio)
		}
	}
}

func TestATargetWithoutTwoUsableFiguresIsNeverMet(t *testing.T) {
	for name, rs := range map[string]results{
		"no peer":     parse(t, runs(stepkeep, steps, 9)),
		"no Stepkeep": parse(t, runs(restate, latency, 9), runs(floor, latency, 9)),
		"no growth":   parse(t, runs(stepkeep, chatDisk, 0), runs(restate, chatDisk, 30)),
		"shrinkage":   parse(t, runs(stepkeep, chatDisk, -1), runs(restate, chatDisk, -30)),
	} {
		for _, target := range targets {
			if ratio := target.judge(rs).ratio; !math.IsNaN(ratio) {
				t.Errorf("%s: %q has the ratio %v", name, target.title, ratio)
			}
		}
	}
	wantText(t, atMost(2).verdict(math.NaN()), "not measured")
}

func TestRoundingNeverHidesAMiss(t *testing.T) {
	for want, got := range map[string]string{
		"1.999x":  times(1.999, atLeast(2), bound{}),
		"1.2004x": times(1.2004, bound{}, atMost(1.2)),
		"2.00x":   times(2.001, atLeast(2)),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAPeerThatBeatsPlainStepsIsMarked(t *testing.T) {
	rs := parse(t,
		runs(stepkeep, latency, 0.5), runs(floor, latency, 0.3), runs(restate, latency, 0.5), runs(dbosSQLite, latency, 0.4),
		runs(stepkeep, steps, 100), runs(restate, steps, 101), runs(dbosSQLite, steps, 99),
		runs(restate, workflows, 5),
	)
	wantText(t, figureTable(rs),
		"| Workload | Stepkeep | Floor | Restate | DBOS, SQLite | A peer wins |",
		"| 0.500 | 0.300 | 0.500 | **0.400** | DBOS, SQLite |",
		"| 100 | – | **101** | 99.0 | Restate |",
		"| – | – | 5.00 | – |  |",
	)
}

func TestAReducedSizeIsShownWithItsFigure(t *testing.T) {
	rs := parse(t, `{"peer":"stepkeep","workload":"replay","n":3000,"reduced":true,"kill_to_next_step_ms":11700}`)
	for _, output := range []string{figureTable(rs), targetTable(rs), chart(rs)} {
		wantText(t, output, "11,700 (n=3,000)")
	}
}

func TestScaleTakesTheMedianOfEachRunsOwnRatio(t *testing.T) {
	long := `{"peer":"scale","workload":"long","n":100000,"step_small_ms":%v,"step_large_ms":%v,"step_ratio":%v}`
	rs := parse(t, fmt.Sprintf(long, 1, 2, 2), fmt.Sprintf(long, 2, 2, 1), fmt.Sprintf(long, 3, 6, 2),
		`{"peer":"scale","workload":"open","n":10000,"peak_small_mb":40,"peak_large_mb":520,"peak_ratio":13}`)
	wantText(t, scaleTable(rs),
		"| 100,000 | 2.00 | 2.00 | 2.00x | ≤ 1.5x: **missed** |",
		"| 10,000 | 537 | 520 | 0.97x | ≤ 1x: met |", // 520 MB is under 512 MiB
	)
}

func TestInputThatIsNoResultIsRefusedByLine(t *testing.T) {
	good := runs(stepkeep, latency, 1)
	for bad, want := range map[string]string{
		"round 1 of 3": "line 2 is not a result",
		"{}":           "line 2 is not a result",
		`{"peer":"stepkeep","workload":"seq","n":5}`: "sizes 100 and 5",
	} {
		wantText(t, fmt.Sprint(new(results).read(good+bad)), want)
	}
	if rs := parse(t, "\uFEFF"+strings.ReplaceAll(good+good, "\n", "\r\n")); len(rs) != 2 {
		t.Errorf("a file with a BOM and CRLF gave %d results, want 2", len(rs))
	}
}

func TestBarsAreInProportionFromZero(t *testing.T) {
	var svg struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	rs := parse(t, runs(stepkeep, latency, 1), runs(restate, latency, 4), runs(stepkeep, chatDisk, 0))
	if err := xml.Unmarshal([]byte(chart(rs)), &svg); err != nil {
		t.Fatal(err)
	}
	var widths []float64
	for _, bar := range svg.Bars {
		widths = append(widths, bar.Width)
	}
	if want := []float64{longestBar / 4, longestBar, 1}; !slices.Equal(widths, want) {
		t.Errorf("the bars are %v wide, want %v", widths, want)
	}
}
