package main

import (
	"fmt"
	"slices"
	"strings"
)

// The chart is a grid of panels, each a metric with a bar for every peer.
const (
	columns     = 2
	margin      = 20
	panelWidth  = 440
	labelWidth  = 140
	longestBar  = 180
	titleHeight = 28
	rowHeight   = 20
	barHeight   = 13
	panelGap    = 18
)

var charted = []metric{latency, steps, workflows, resumed, chatDisk, memory}

// The chart paints its own background, so it stays legible on a page whose
// theme is not the system's.
const style = `<style>
text { font: 12px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: 600 }
.ours { font-weight: 600 }
.note { font-size: 12px; font-weight: 400; fill: #59636e }
.page { fill: #ffffff }
.plain { fill: #0b62d6 }
.variant { fill: #86b6f2 }
.rival { fill: #8c959f }
.floor { fill: none; stroke: #8c959f }
@media (prefers-color-scheme: dark) {
text { fill: #e6edf3 }
.note { fill: #9ea7b3 }
.page { fill: #0d1117 }
.plain { fill: #58a6ff }
.variant { fill: #2b62a8 }
.rival { fill: #6e7681 }
}
</style>`

func chart(rs results) string {
	shown := slices.DeleteFunc(slices.Clone(charted), func(m metric) bool { return len(rs.figures(m, compared)) == 0 })
	var panels strings.Builder
	top := margin
	for row := range slices.Chunk(shown, columns) {
		bars := 0
		for column, m := range row {
			figures := rs.figures(m, compared)
			bars = max(bars, len(figures))
			fmt.Fprintf(&panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+column*panelWidth, top, panel(m, figures))
		}
		top += titleHeight + bars*rowHeight + panelGap
	}
	width, height := 2*margin+columns*panelWidth, top+margin+8
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Stepkeep and its peers, with every step fsynced</title>
%[3]s
<rect class="page" width="%[1]d" height="%[2]d" rx="8"/>
%[4]s<text class="note" x="%[5]d" y="%[6]d">Medians, with every step fsynced. The floor is gRPC and Pebble with no logic. n marks a size below the full one.</text>
</svg>
`, width, height, style, panels.String(), margin, top+8)
}

// panel draws bars from zero, on a linear scale.
func panel(m metric, figures []figure) string {
	var b strings.Builder
	direction := "lower"
	if m.higherIsBetter {
		direction = "higher"
	}
	fmt.Fprintf(&b, "<text class=\"title\" y=\"14\">%s<tspan class=\"note\" dx=\"10\">%s is better</tspan></text>\n",
		strings.ToUpper(m.title[:1])+m.title[1:], direction)
	most := 0.0
	for _, f := range figures {
		most = max(most, f.value)
	}
	for i, f := range figures {
		y, length, emphasis := titleHeight+i*rowHeight, 1.0, ""
		if f.value > 0 {
			length = max(length, longestBar*f.value/most)
		}
		if f.peer == stepkeep {
			emphasis = ` class="ours"`
		}
		fmt.Fprintf(&b, "<text%s y=\"%d\">%s</text>\n", emphasis, y+barHeight-2, f.peer.title)
		fmt.Fprintf(&b, "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"1.5\"/>\n",
			f.peer.kind, labelWidth, y, length, barHeight)
		fmt.Fprintf(&b, "<text%s x=\"%.1f\" y=\"%d\">%s</text>\n", emphasis, labelWidth+length+6, y+barHeight-2, f)
	}
	return b.String()
}
