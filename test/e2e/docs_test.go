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
			if strings.HasSuffix(b.savedAs(), "_test.go") {
				continue // it needs the page's other files, and the page's own commands run it
			}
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

func TestManualsMapHasEveryPage(t *testing.T) {
	contents, _, _ := strings.Cut(readFile(t, root+"/docs/README.md"), "\n## Glossary\n")
	for _, p := range manual(t) {
		name, inDocs := strings.CutPrefix(p.path, root+"/docs/")
		if inDocs && name != "README.md" && !strings.Contains(contents, "]("+name+")") {
			t.Errorf("the map in docs/README.md has no link to %s", name)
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
