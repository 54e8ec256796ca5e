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

// Backup returns the command "stepkeep backup".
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
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			// A signal cancels the backup, so that its unfinished file is removed.
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			if args[0] != "-" {
				return backUpToFile(ctx, c, r, args[0])
			}
			written, err := writeBackup(ctx, c, r, c.Stdout)
			if err != nil {
				return err
			}
			return c.ReportDamaged(written.damaged)
		}),
	}
}

// backUpToFile writes a new file, and reads it back before it gives the file its name.
func backUpToFile(ctx context.Context, c *cli.Env, r *remote.Sidecar, path string) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists, and a backup overwrites nothing; give it a new name", path)
	}
	var written *recordWriter
	writtenHash := sha256.New()
	write := func(file io.Writer) (err error) {
		written, err = writeBackup(ctx, c, r, io.MultiWriter(file, writtenHash))
		return err
	}
	check := func(file io.Reader) error {
		readHash := sha256.New()
		if _, err := io.Copy(readHash, file); err != nil {
			return err
		}
		if !bytes.Equal(readHash.Sum(nil), writtenHash.Sum(nil)) {
			return errors.New("the backup reads back differently than it was written; check the disk")
		}
		return nil
	}
	if err := replaceFile(path, write, check); err != nil {
		return err
	}
	return c.ReportCopied("saved", path, written.done, written.damaged)
}

// writeBackup copies a backup from the sidecar to w. The writer that it returns has the counts.
func writeBackup(ctx context.Context, c *cli.Env, r *remote.Sidecar, w io.Writer) (*recordWriter, error) {
	out := &recordWriter{Writer: bufio.NewWriter(w), logs: c.Progress("workflows and namespaces saved")}
	stream, err := r.Operator.Backup(ctx, &stepkeepv1.BackupRequest{})
	if err == nil {
		err = remote.Receive(stream, func(m *stepkeepv1.BackupResponse) error { return out.write(m.GetRecords()) })
	}
	flushErr := out.Flush()
	err = cmp.Or(err, flushErr)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("the backup was not finished: %w", context.Cause(ctx))
	}
	return out, err
}
