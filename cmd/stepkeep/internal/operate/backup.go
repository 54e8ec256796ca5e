package operate

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func Backup(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save every workflow and namespace, as of one moment, while the sidecar serves",
		Long: `Save every workflow and namespace, as of one moment, while the sidecar serves. Each
is verified as it is read, and the file is read back before it gets its name. With
-, it goes to standard output.

A damaged workflow is left out and named, and the exit status is then 1.`,
		Example: `  stepkeep backup stepkeep-2030-01-31.jsonl
  stepkeep backup - | gzip > stepkeep.jsonl.gz`,
		Args: cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) (err error) {
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM) // so that no unfinished file stays
			defer stop()
			path, written := args[0], sha256.New()
			out := &recordWriter{logs: c.Progress("workflows and namespaces saved")}
			write := func(w io.Writer) (err error) {
				defer func() {
					if err != nil && ctx.Err() != nil {
						err = fmt.Errorf("the backup was not finished: %w", context.Cause(ctx))
					}
				}()
				stream, err := r.Operator.Backup(ctx, &stepkeepv1.BackupRequest{})
				if err != nil {
					return err
				}
				out.Writer = bufio.NewWriter(io.MultiWriter(w, written))
				err = remote.Receive(stream, func(m *stepkeepv1.BackupResponse) error { return out.write(m.GetRecords()) })
				return cmp.Or(err, out.Flush())
			}
			if path == "-" {
				if err := write(c.Stdout); err != nil {
					return err
				}
				return c.ReportDamaged(out.damaged)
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
			return c.ReportCopied("saved", path, out.done, out.damaged)
		}),
	}
}
