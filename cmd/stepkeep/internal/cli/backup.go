package cli

import (
	"encoding/json"
	"fmt"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// ReportCopied prints the summary of a backup or a restore. The verb is "saved" or "restored".
// It returns an error if the backup lacks any log.
func (c *Env) ReportCopied(verb, path string, logs uint64, damaged []*stepkeepv1.LogDamaged) error {
	whole := logs - uint64(len(damaged))
	if c.JSON {
		summary := map[string]any{"path": path, "logs": whole, "damaged": len(damaged)}
		_ = json.NewEncoder(c.Stdout).Encode(summary) // Stdout remembers a failure.
	} else {
		display.Line(c.Stdout, "%s and verified %s (workflows and namespaces: %d)", verb, path, whole)
	}
	return c.ReportDamaged(damaged)
}

// ReportDamaged names each log that a backup left out, and returns an error if there is any.
func (c *Env) ReportDamaged(damaged []*stepkeepv1.LogDamaged) error {
	for _, d := range damaged {
		what := "an unknown number of workflows"
		if d.GetNamespace() != "" {
			what = fmt.Sprintf("namespace %q", d.GetNamespace())
		} else if d.GetWorkflowId() != "" {
			what = fmt.Sprintf("workflow %q", d.GetWorkflowId())
		}
		c.Warn("left out %s: %s", what, d.GetDamage())
	}
	if len(damaged) > 0 {
		return fmt.Errorf("the backup lacks %d that were damaged when it was taken, and has all the others; "+
			"look for them in an earlier one", len(damaged))
	}
	return nil
}
