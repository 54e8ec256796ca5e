package workdir_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/gittest"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

const (
	broken = "one\nbug\nthree\n"
	fixed  = "one\nfix\nthree\n"
)

// A checkout is a clone of origin, in which a workflow fixes a bug and then stops short of its push.
type checkout struct {
	*testing.T
	sidecar     *sidecartest.Sidecar
	origin, dir string
	// These vary the workflow.
	baseline, commits, stepSince, diesInAudit bool
	pushed                                    bool
}

func (c *checkout) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *checkout) write(dir, name, text string) {
	c.check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func (c *checkout) git(args ...string) { gittest.Run(c.T, c.dir, args...) }

func (c *checkout) clone() {
	c.check(os.RemoveAll(c.dir))
	gittest.Run(c.T, c.origin, "clone", "-q", ".", c.dir)
}

func (c *checkout) upstream(name, text string) {
	c.write(c.origin, name, text)
	gittest.Commit(c.T, c.origin)
}

func newCheckout(t *testing.T) *checkout {
	gittest.Home(t)
	c := &checkout{T: t, sidecar: sidecartest.Start(t), origin: t.TempDir(), dir: t.TempDir()}
	gittest.Run(t, c.origin, "init", "-q")
	c.write(c.origin, "notes", "notes\n")
	c.upstream("code", broken)
	c.clone()
	return c
}

// execute runs the workflow, up to its push or through it.
func (c *checkout) execute(push bool) error {
	ctx, leave := context.WithCancel(c.Context())
	defer leave()
	audit := client.Audit(func(ctx context.Context, _ int) (client.Finding, error) {
		if c.diesInAudit && !push {
			leave()
			<-ctx.Done()
		}
		return client.Finding{Passed: true}, ctx.Err()
	})
	_, err := client.Execute(ctx, c.sidecar.Client(), "fix", func(ctx context.Context) (done bool, err error) {
		if c.baseline {
			if _, err := client.Checkpoint(ctx, "start", 0, client.Workspace(c.dir)); err != nil {
				return false, err
			}
		}
		err = client.Do(ctx, "edit", func(context.Context) error {
			c.write(c.dir, "code", fixed)
			if c.commits {
				gittest.Commit(c.T, c.dir)
			}
			return nil
		})
		if err == nil {
			_, err = client.Checkpoint(ctx, "fixed", 0, client.Workspace(c.dir), audit)
		}
		if err == nil && c.stepSince {
			err = client.Do(ctx, "tidy", func(context.Context) error { return nil })
		}
		if err != nil {
			return false, err
		}
		if !push {
			leave()
			return false, ctx.Err()
		}
		return true, client.Do(ctx, "push", func(context.Context) error { c.pushed = true; return nil }, client.AtMostOnce())
	})
	return err
}

func (c *checkout) begin() {
	if err := c.execute(false); !errors.Is(err, context.Canceled) {
		c.Fatalf("the first execution ended with %v", err)
	}
}

func (c *checkout) parks(text string) {
	c.Helper()
	if err := c.execute(true); !errors.Is(err, client.ErrParked) || !strings.Contains(err.Error(), text) || c.pushed {
		c.Fatalf("got %v, want a park with %q", err, text)
	}
}

func (c *checkout) rewind() {
	_, err := c.sidecar.Operator().RewindWorkflow(c.Context(), &pb.RewindWorkflowRequest{WorkflowId: "fix", Terms: &pb.RewindTerms{Checkpoint: "fixed"}})
	c.check(err)
}

// eachWorkflow runs a test with a fix that is committed or not, after a baseline or with none.
func eachWorkflow(t *testing.T, name string, test func(*checkout)) {
	for i, variant := range []string{"", ", committed", ", after a baseline", ", committed after a baseline"} {
		t.Run(name+variant, func(t *testing.T) {
			c := newCheckout(t)
			c.commits, c.baseline = i%2 == 1, i >= 2
			c.begin()
			test(c)
		})
	}
}

func TestAResumeParksWhenTheCheckpointsChangesAreGone(t *testing.T) {
	for name, lose := range map[string]func(*checkout){
		"a reset":          func(c *checkout) { c.git("reset", "-q", "--hard", "origin/main") },
		"a fresh checkout": (*checkout).clone,
		"a newer checkout": func(c *checkout) {
			c.upstream("code", "zero\n"+broken)
			c.clone()
		},
	} {
		eachWorkflow(t, name, func(c *checkout) {
			lose(c)
			want := `has in "code"`
			if c.commits {
				want += " (HEAD has moved"
			}
			c.parks(want)
			c.rewind()
			c.check(c.execute(true))
			if text, _ := os.ReadFile(filepath.Join(c.dir, "code")); string(text) != fixed {
				c.Errorf("it pushed %q", text)
			}
		})
	}
}

func TestOtherEditsDoNotParkAResume(t *testing.T) {
	for name, edit := range map[string]func(*checkout){
		"edits": func(c *checkout) {
			c.write(c.dir, "code", "one\na better fix\nthree\n")
			c.write(c.dir, "new", "new")
			c.check(os.Remove(filepath.Join(c.dir, "notes")))
		},
		"a rebase": func(c *checkout) {
			gittest.Commit(c.T, c.dir)
			c.write(c.origin, "notes", "more\n")
			c.upstream("code", "zero\n"+broken)
			c.git("pull", "-q", "--rebase")
		},
	} {
		eachWorkflow(t, name, func(c *checkout) {
			edit(c)
			c.check(c.execute(true))
		})
	}
}

func TestWhatWasThereBeforeTheBaselineMayGo(t *testing.T) {
	c := newCheckout(t)
	c.baseline = true
	c.write(c.dir, "notes", "a person's own work\n")
	c.begin()
	c.git("checkout", "-q", "notes")
	c.check(c.execute(true))
}

func TestAStepSinceTheCheckpointExplainsALossUntilItIsSetAside(t *testing.T) {
	c := newCheckout(t)
	c.stepSince = true
	c.begin()
	c.git("reset", "-q", "--hard")
	c.begin()
	c.rewind()
	c.stepSince = false
	c.begin()
	c.git("reset", "-q", "--hard")
	c.parks("has lost the changes")
	_, err := c.sidecar.Operator().ResumeWorkflow(t.Context(), &pb.ResumeWorkflowRequest{WorkflowId: "fix"})
	c.check(err)
	c.check(c.execute(true))
}

func TestALossIsSeenWithNoRepositoryIfThereIsABaseline(t *testing.T) {
	c := newCheckout(t)
	c.baseline = true
	c.check(os.RemoveAll(filepath.Join(c.dir, ".git")))
	c.begin()
	c.write(c.dir, "code", broken)
	c.parks("has lost the changes")
}

func TestAnAuditThatWasCutOffIsNotRunOnOtherFiles(t *testing.T) {
	c := newCheckout(t)
	c.diesInAudit = true
	c.begin()
	c.write(c.dir, "notes", "edited")
	c.parks(`differs in "notes" from checkpoint 1, which has yet to be audited`)
}
