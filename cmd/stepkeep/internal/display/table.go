package display

import (
	"bufio"
	"io"
	"slices"
	"strings"

	"github.com/rivo/uniseg"
)

// A cell wider than this pushes the rest of its own row along, so that one long
// ID does not widen every row. IDs are never cut, as people copy them.
const maxColumnWidth = 64

// A Table is rows of cells in aligned columns. The zero value is empty.
type Table struct {
	rows   [][]string
	widths []int
	// above is what came before the last Break.
	above *Table
}

// Break leaves a blank line, after which columns align afresh.
func (t *Table) Break() {
	if len(t.rows) > 0 {
		*t = Table{above: new(*t)}
	}
}

// Row adds a row. An empty cell is shown as a dash. A row of one cell does not widen its column.
func (t *Table) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		if cell == "" {
			cell = "-"
		}
		row[i] = Escape(cell)
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		if width := uniseg.StringWidth(row[i]); width <= maxColumnWidth && len(cells) > 1 {
			t.widths[i] = max(t.widths[i], width)
		}
	}
	t.rows = append(t.rows, row)
}

// Field adds a row for each value that is not empty, with the name in front of the first.
func (t *Table) Field(name string, values ...string) {
	for _, value := range values {
		if value != "" {
			t.Row(name, value)
			name = " "
		}
	}
}

// DropIfEmpty removes each column with one of these headings that has only dashes.
func (t *Table) DropIfEmpty(headings ...string) {
	for _, heading := range headings {
		i := slices.Index(t.rows[0], heading)
		if slices.ContainsFunc(t.rows[1:], func(row []string) bool { return row[i] != "-" }) {
			continue
		}
		t.widths = slices.Delete(t.widths, i, i+1)
		for n, row := range t.rows {
			t.rows[n] = slices.Delete(row, i, i+1)
		}
	}
}

// Write writes the table.
func (t *Table) Write(w io.Writer) error {
	b := bufio.NewWriter(w)
	if t.above != nil {
		_ = t.above.Write(b) // Flush returns the first error of b.
		_ = b.WriteByte('\n')
	}
	for _, row := range t.rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			padding := max(0, t.widths[i]-uniseg.StringWidth(cell))
			_, _ = b.WriteString(cell + strings.Repeat(" ", padding+2))
		}
		_, _ = b.WriteString(row[last] + "\n")
	}
	return b.Flush()
}
