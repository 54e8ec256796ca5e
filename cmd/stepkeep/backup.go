package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save every workflow and namespace, as of one moment, while the sidecar serves",
		Long: `Save every workflow and namespace, as of one moment, while the sidecar serves. Each
is verified as it is read, and the file is read back before it gets its name. With
-, it goes to standard output.

A damaged workflow is left out and named, and the exit status is then 1.`,
		Example: `  stepkeep backup stepkeep-2030-01-31.jsonl
  stepkeep backup - | gzip > stepkeep.jsonl.gz`,
		Args: argsOfUse,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) (err error) {
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM) // so that no unfinished file stays
			defer stop()
			path, written := args[0], sha256.New()
			out := &recordWriter{logs: c.progress("workflows and namespaces saved")}
			write := func(w io.Writer) (err error) {
				defer func() {
					if err != nil && ctx.Err() != nil {
						err = fmt.Errorf("the backup was not finished: %w", context.Cause(ctx))
					}
				}()
				stream, err := r.operator.Backup(ctx, &stepkeepv1.BackupRequest{})
				if err != nil {
					return err
				}
				out.Writer = bufio.NewWriter(io.MultiWriter(w, written))
				err = receive(stream, func(m *stepkeepv1.BackupResponse) error { return out.write(m.GetRecords()) })
				return cmp.Or(err, out.Flush())
			}
			if path == "-" {
				if err := write(c.stdout); err != nil {
					return err
				}
				return c.reportDamaged(out.damaged)
			} else if _, err := os.Lstat(path); err == nil {
				return fmt.Errorf("%s exists, and a backup overwrites nothing; give it a new name", path)
			}
			err = replaceFile(path, write, func(file io.Reader) error {
				read := sha256.New()
				if _, err := io.Copy(read, file); err != nil || !bytes.Equal(read.Sum(nil), written.Sum(nil)) {
					return cmp.Or(err, errors.New("the backup reads back differently than it was written; check the disk"))
				}
				return nil
			})
			if err != nil {
				return err
			}
			return c.reportCopied("saved", path, out.done, out.damaged)
		}),
	}
}

// reportCopied ends a backup or a restore.
func (c *cli) reportCopied(did, path string, logs uint64, damaged []*stepkeepv1.LogDamaged) error {
	whole := logs - uint64(len(damaged))
	if c.json {
		_ = json.NewEncoder(c.stdout).Encode(map[string]any{"path": path, "logs": whole, "damaged": len(damaged)}) // an output remembers its failure
	} else {
		display.Line(c.stdout, "%s and verified %s (workflows and namespaces: %d)", did, path, whole)
	}
	return c.reportDamaged(damaged)
}

func (c *cli) reportDamaged(damaged []*stepkeepv1.LogDamaged) error {
	for _, d := range damaged {
		what := "an unknown number of workflows"
		if d.GetNamespace() != "" {
			what = fmt.Sprintf("namespace %q", d.GetNamespace())
		} else if d.GetWorkflowId() != "" {
			what = fmt.Sprintf("workflow %q", d.GetWorkflowId())
		}
		c.warn("left out %s: %s", what, d.GetDamage())
	}
	if len(damaged) > 0 {
		return fmt.Errorf("the backup lacks %d that were damaged when it was taken, and has all the others; look for them in an earlier one", len(damaged))
	}
	return nil
}
