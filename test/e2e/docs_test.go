package e2e

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
)

// importable has the packages that a Go block may use without importing them.
var importable = []string{
	"bytes", "context", "encoding/json", "errors", "fmt", "io", "log", "log/slog", "net/http", "os", "os/signal",
	"strconv", "strings", "sync", "syscall", "testing", "time",
	module + "/client", module + "/journal", module + "/journal/pebblestore", module + "/journal/storetest",
	module + "/sidecar", module + "/sidecar/sidecartest",
}

// asFile returns a block of top-level declarations with a package clause and imports.
func asFile(t *testing.T, declarations string) string {
	t.Helper()
	const clause = "package page\n"
	file, err := parser.ParseFile(token.NewFileSet(), "", clause+declarations, parser.SkipObjectResolution)
	if err != nil {
		t.Fatalf("a Go block must be a whole file or top-level declarations: %v", err)
	}
	qualifiers := map[string]bool{}
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			qualifiers[fmt.Sprint(selector.X)] = true
		}
	}
	var imports string
	for _, pkg := range importable {
		if len(file.Imports) == 0 && qualifiers[path.Base(pkg)] {
			imports += fmt.Sprintf("import %q\n", pkg)
		}
	}
	return clause + imports + declarations
}

func TestGoBlocksOfTheManualCompileAndTheirTestsPass(t *testing.T) {
	t.Parallel()
	wholeFile := regexp.MustCompile(`(?m)^package \w+$`)
	runnable := regexp.MustCompile(`(?m)^func ((?:Test|Example)\w*)\(`)
	files := map[string]string{}
	var tests []string
	for i, p := range manual(t) {
		for _, b := range p.blocks("go") {
			source := fmt.Sprintf("//line %s:%d\n%s", filepath.Base(p.path), b.line, b.text)
			suffix := ".go"
			for _, m := range runnable.FindAllStringSubmatch(b.text, -1) {
				tests, suffix = append(tests, m[1]), "_test.go"
			}
			if wholeFile.MatchString(b.text) {
				files[fmt.Sprintf("page%d/line%d/main%s", i, b.line, suffix)] = source
			} else {
				files[fmt.Sprintf("page%d/line%d%s", i, b.line, suffix)] = asFile(t, source)
			}
		}
	}
	if len(tests) == 0 {
		t.Fatal("found no tests among the Go blocks")
	}
	printed := goCompile(t, otherModule(t, files), "test", "-v", "-vet=off", "-timeout="+(patience/2).String(), "./...")
	for _, name := range tests { // an Example with no output is not run
		wantText(t, printed, "--- PASS: "+name+" (")
	}
}

func TestRecipesPrintWhatTheirPagesShow(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"reference/protocol.md", "guides/checkpoints.md", "guides/rewind.md", "guides/memory.md", "start/shell.md",
		"operate/backup.md", "operate/recovery.md", "operate/export.md",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkRecipes(t, name)
		})
	}
}

func TestRecipesForPostgreSQLPrintWhatTheirPagesShow(t *testing.T) {
	t.Parallel()
	database := pgtest.Start(t)
	admin := "postgres://test@" + database.Addr + "/postgres"
	checkRecipes(t, "operate/postgres.md", "DB="+database.Addr, "ADMIN="+admin)
	checkRecipes(t, "operate/migrate.md", "STORE="+admin)
	checkRecipes(t, "operate/failover.md", "STORE="+admin+"?schema=failover")
}

// checkRecipes runs a page's sh blocks in order in one shell. Each must print the text
// block that follows it, where ... stands for anything, or nothing if none follows.
func checkRecipes(t *testing.T, name string, env ...string) {
	const separator = "=== end of the recipe ==="
	blocks := readPage(t, root+"/docs/"+name).fenced
	script := "exec 2>&1\n"
	var recipes, shown []block
	for i, b := range blocks {
		if b.language != "sh" {
			continue
		}
		script += b.text + "echo " + separator + "\n"
		recipes, shown = append(recipes, b), append(shown, block{})
		if i+1 < len(blocks) && blocks[i+1].language == "text" {
			shown[len(shown)-1] = blocks[i+1]
		}
	}
	if len(recipes) == 0 {
		t.Fatal("found no recipes")
	}

	s := startSidecarAt(t, "127.0.0.1:0")
	cmd := command(slices.Concat(s.env(), env, []string{shellPath(t)}), "bash", "-c", script)
	cmd.Dir = t.TempDir()
	printed := strings.Split(start(t, cmd).exits(0), separator)
	if len(printed) != len(recipes)+1 {
		t.Fatalf("the shell stopped early: %s", printed)
	}
	for i, recipe := range recipes {
		got, want := strings.TrimSpace(printed[i]), strings.TrimSpace(shown[i].text)
		if !regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, `.+`) + `$`).MatchString(got) {
			t.Errorf("%s:%d printed:\n%s\nbut the page shows:\n%s", name, recipe.line, got, want)
		}
	}
}

func TestProtocolPageHasEveryReasonWithItsStatus(t *testing.T) {
	prose := readPage(t, root+"/docs/reference/protocol.md").prose
	for _, number := range slices.Sorted(maps.Keys(pb.Reason_name))[1:] {
		reason := pb.Reason(number)
		row := fmt.Sprintf("| `%s` | %v |", strings.TrimPrefix(reason.String(), "REASON_"), refusal.New(reason, "").GRPCStatus().Code())
		if !strings.Contains(prose, row) {
			t.Errorf("protocol.md has no row that starts with %s", row)
		}
	}
}

func TestReadmesTableHasEveryPage(t *testing.T) {
	_, table, _ := strings.Cut(readFile(t, root+"/README.md"), "\n## Docs\n")
	for _, p := range manual(t) {
		if name, ok := strings.CutPrefix(p.path, root+"/docs/"); ok && !strings.Contains(table, "(docs/"+name+")") {
			t.Errorf("the README's table has no link to %s", name)
		}
	}
}

func TestRelativeLinksOfTheManualResolve(t *testing.T) {
	links := 0
	for _, p := range manual(t) {
		for _, target := range p.relativeLinks() {
			links++
			file, fragment, _ := strings.Cut(target, "#")
			linked := p.path
			if file != "" {
				linked = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(linked); err != nil {
				t.Errorf("%s links to %s: %v", p.path, target, err)
			} else if fragment != "" && filepath.Ext(linked) == ".md" && !slices.Contains(readPage(t, linked).anchors(), fragment) {
				t.Errorf("%s links to %s, which has no such heading", p.path, target)
			}
		}
	}
	if links == 0 {
		t.Error("found no links")
	}
}
