package operate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/internal/token"
)

// A tokenFile is the path of the file that the token commands edit. They call no sidecar.
type tokenFile string

// Token returns the command "stepkeep token".
func Token(c *cli.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Keep the file of tokens that a sidecar admits",
		Long: `Keep the file of tokens that "stepkeep serve --tokens" admits. A running sidecar
reads it again on SIGHUP.`,
	}
	cmd.AddCommand(tokenAddCommand(c), tokenListCommand(c), tokenRemoveCommand(c))
	return cmd
}

func tokenFileFlag(cmd *cobra.Command) *tokenFile {
	f := new(tokenFile)
	cmd.Flags().StringVar((*string)(f), "tokens", "", "the `FILE` of tokens")
	cmdline.MarkSettings(cmd.Flags(), "tokens")
	cmd.Args = cmdline.ArgsOfUse
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *f == "" || *f == "-" {
			return errors.New("name the file with --tokens FILE")
		}
		return nil
	}
	return f
}

func (f tokenFile) write(file token.File) error {
	// Write to the target of a symlink. A sidecar may read the file by its real path, and
	// would keep the old tokens if only the link were replaced.
	path, _ := filepath.EvalSymlinks(string(f))
	return replaceFile(cmp.Or(path, string(f)), func(w io.Writer) error { return writeTokens(w, file) }, nil)
}

func writeTokens(w io.Writer, file token.File) error {
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	return e.Encode(file)
}

func tokenAddCommand(c *cli.Env) *cobra.Command {
	var added token.Token
	cmd := &cobra.Command{
		Use:   "add NAME ROLE",
		Short: "Make a token, and print its secret, which is kept nowhere",
		Long: `Make a token, and print its secret, which is kept nowhere. NAME is the actor in
events. ROLE is viewer, approver, agent or admin.`,
		Example: `  stepkeep token add billing-agent agent --prefix billing/ --tokens tokens.json`,
	}
	path := tokenFileFlag(cmd)
	cmdline.NonEmptyFlag(cmd, &added.Prefix, "prefix", "limit it to the workflow IDs and namespaces that start with `PREFIX`")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		secret := token.NewSecret()
		added.Name = args[0]
		added.Role = token.Role(args[1])
		added.SHA256 = token.Digest(secret)
		alone := token.File{Tokens: []token.Token{added}}
		if err := alone.Check(); err != nil {
			return cmdline.Usage(errors.Unwrap(err))
		}
		file, err := input.ReadTokens(string(*path))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		file.Tokens = append(file.Tokens, added)
		if err := path.write(file); err != nil {
			return err
		}
		if c.JSON {
			return json.NewEncoder(c.Stdout).Encode(map[string]string{"secret": secret, "sha256": added.SHA256})
		}
		display.Line(c.Stdout, "%s", secret)
		return nil
	}
	return cmd
}

// shownDigest is how many characters of a digest the list shows, to tell two tokens of one name apart.
const shownDigest = 12

func tokenListCommand(c *cli.Env) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens", Example: `  stepkeep token list --tokens tokens.json`}
	path := tokenFileFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		file, err := input.ReadTokens(string(*path))
		if err != nil {
			return err
		}
		if c.JSON {
			return writeTokens(c.Stdout, file)
		}
		var t display.Table
		t.Row("DIGEST", "ROLE", "NAME", "PREFIX")
		for _, each := range file.Tokens {
			t.Row(each.SHA256[:shownDigest], string(each.Role), each.Name, each.Prefix)
		}
		return t.Write(c.Stdout)
	}
	return cmd
}

func tokenRemoveCommand(c *cli.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove every token of a name, or the one with a digest as the list shows it",
		Example: `  stepkeep token remove billing-agent --tokens tokens.json`,
	}
	path := tokenFileFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		file, err := input.ReadTokens(string(*path))
		if err != nil {
			return err
		}
		had := len(file.Tokens)
		isNamed := func(t token.Token) bool { return t.Name == args[0] || t.SHA256[:shownDigest] == args[0] }
		file.Tokens = slices.DeleteFunc(file.Tokens, isNamed)
		if len(file.Tokens) == had {
			return fmt.Errorf("%s has no token %q; see those it has with: stepkeep token list", *path, args[0])
		}
		if err := path.write(file); err != nil {
			return err
		}
		c.Warn("removed %s; a running sidecar admits it until it gets SIGHUP", display.Count(had-len(file.Tokens), "token"))
		return nil
	}
	return cmd
}
