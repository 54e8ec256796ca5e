package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/need"
)

// A language says how to run the manual's programs that have its tag.
type language struct {
	tag, extension string
	// run is the command that runs a file.
	run string
	// prepare returns a directory and settings in which a program can use the SDK.
	prepare func(t *testing.T, p page) (dir string, env []string)
	save    func(t *testing.T, p page, b block, path string)
}

var languages = []language{
	{tag: "go", extension: ".go", run: "go run", prepare: prepareGo, save: saveSource},
	{tag: "python", extension: ".py", run: "python", prepare: preparePython, save: saveSource},
	{tag: "ts", extension: ".ts", run: "node", prepare: prepareTypeScript, save: saveJavaScript},
}

func prepareGo(t *testing.T, _ page) (string, []string) {
	check(t, watchSource())
	return otherModule(t, nil), []string{"GOWORK=off", "GOFLAGS=" + os.Getenv("GOFLAGS") + " -buildvcs=false"}
}

func preparePython(t *testing.T, _ page) (string, []string) {
	return t.TempDir(), []string{pathWith(t, sdkFile(t, "python/.venv/bin")), "PYTHONUNBUFFERED=1"}
}

// prepareTypeScript puts a node on PATH that runs agent.js when it is given agent.ts, since
// Node 20 cannot strip types as later releases do.
func prepareTypeScript(t *testing.T, _ page) (string, []string) {
	dir, bin := t.TempDir(), t.TempDir()
	makeNodeProject(t, dir)
	node := need.Program(t, "node")
	script := fmt.Sprintf("#!/usr/bin/env bash\nexec %q \"${@/%%.ts/.js}\"\n", node)
	check(t, os.WriteFile(filepath.Join(bin, "node"), []byte(script), 0o700))
	return dir, []string{pathWith(t, bin)}
}

func saveSource(t *testing.T, _ page, b block, path string) {
	writeFiles(t, filepath.Dir(path), map[string]string{filepath.Base(path): b.text})
}

func saveJavaScript(t *testing.T, p page, b block, path string) {
	compiled := readFile(t, filepath.Join(compileTypeScript(t), p.moduleName(b)+".js"))
	writeFiles(t, filepath.Dir(path), map[string]string{strings.Replace(filepath.Base(path), ".ts", ".js", 1): compiled})
}

// pathWith returns the setting of shellPath with dir in front.
func pathWith(t *testing.T, dir string) string {
	return "PATH=" + dir + string(filepath.ListSeparator) + strings.TrimPrefix(shellPath(t), "PATH=")
}

// sdkFile returns the absolute path of something that `make sdks` makes under client.
func sdkFile(t *testing.T, name string) string {
	t.Helper()
	check(t, watchSource())
	path, err := filepath.Abs(filepath.Join(root, "client", name))
	check(t, err)
	_, err = os.Stat(path)
	if err != nil {
		need.Missing(t, "client/"+name+", which `make test` sets up")
	}
	return path
}

func makeNodeProject(t *testing.T, dir string) {
	t.Helper()
	sdk := filepath.Dir(sdkFile(t, "typescript/dist"))
	writeFiles(t, dir, map[string]string{"package.json": `{"type": "module"}`})
	check(t, os.MkdirAll(filepath.Join(dir, "node_modules"), 0o700))
	check(t, os.Symlink(sdk, filepath.Join(dir, "node_modules/stepkeep")))
	check(t, os.Symlink(filepath.Join(sdk, "node_modules/@types"), filepath.Join(dir, "node_modules/@types")))
}

// A syntax says how to make a module of each Python or TypeScript block. A program stands alone.
// A fragment is given the names of the page's earlier blocks, and those that are implied.
type syntax struct {
	tag, extension string
	// declared returns the names that a block defines or imports at its top level.
	declared func(source string) []string
	// importLine and exportLine return statements that fit on one line.
	importLine func(name, module string) string
	exportLine func(name string) string
	// implied maps each name that a fragment need not import to the statement that imports it.
	implied map[string]string
}

// modules returns a file for each block of the manual, in which every line has the number that it has on its page.
func (s syntax) modules(t *testing.T) map[string]string {
	files := map[string]string{}
	for _, p := range manual(t) {
		imports := maps.Clone(s.implied)
		for _, b := range p.code(s.tag) {
			declared := s.declared(b.text)
			var source strings.Builder
			for _, name := range slices.Sorted(maps.Keys(imports)) {
				if !b.isProgram() && !slices.Contains(declared, name) {
					source.WriteString(imports[name])
				}
			}
			source.WriteString(strings.Repeat("\n", b.line-1) + b.text)
			for _, name := range declared {
				source.WriteString(s.exportLine(name))
				imports[name] = s.importLine(name, p.moduleName(b))
			}
			files[p.moduleName(b)+s.extension] = source.String()
		}
	}
	if len(files) == 0 {
		t.Fatalf("found no %s blocks", s.tag)
	}
	return files
}

// namesIn finds the lists of names that the groups of a pattern match, such as "a, type B, c as d",
// and returns the last word of each item.
func namesIn(pattern string) func(source string) []string {
	lists, lastWord := regexp.MustCompile(pattern), regexp.MustCompile(`(\w+)\s*(?:,|$)`)
	return func(source string) (names []string) {
		for _, match := range lists.FindAllStringSubmatch(source, -1) {
			for _, word := range lastWord.FindAllStringSubmatch(strings.Join(match[1:], ""), -1) {
				names = append(names, word[1])
			}
		}
		slices.Sort(names)
		return slices.Compact(names)
	}
}

func TestPythonBlocksOfTheManualHaveTheRightTypes(t *testing.T) {
	t.Parallel()
	python := syntax{
		tag: "python", extension: ".py",
		declared: namesIn(`(?m)^(?:(?:async def|def|class) (\w+)|(\w+)(?:: [^=\n]+)? = |with .* as (\w+):|` +
			`from \S+ import (.+)|import (\w+))`),
		importLine: func(name, module string) string { return fmt.Sprintf("from %s import %s; ", module, name) },
		exportLine: func(string) string { return "" },
		implied: map[string]string{
			"stepkeep": "import stepkeep; ", "aio": "from stepkeep import aio; ", "asyncio": "import asyncio; ", "os": "import os; ",
			"dataclass": "from dataclasses import dataclass; ", "timedelta": "from datetime import timedelta; ",
		},
	}
	venv := sdkFile(t, "python/.venv")
	dir := t.TempDir()
	writeFiles(t, dir, python.modules(t))
	// A test on a page may import a file that the page has saved.
	for _, p := range manual(t) {
		for _, b := range p.code("python") {
			if b.savedAs() != "" {
				writeFiles(t, dir, map[string]string{"saved/" + b.savedAs(): b.text})
			}
		}
	}
	cmd := command([]string{"MYPYPATH=saved"}, venv+"/bin/python", "-m", "mypy", "--check-untyped-defs", "--follow-imports=silent",
		"--cache-dir", venv+"/mypy-manual", "--exclude", "saved/", ".")
	cmd.Dir = dir
	start(t, cmd).exits(0)
}

func TestTypeScriptBlocksOfTheManualHaveTheRightTypes(t *testing.T) {
	t.Parallel()
	if complaints := readFile(t, filepath.Join(compileTypeScript(t), "complaints")); complaints != "" {
		t.Error(complaints)
	}
}

// compileTypeScript runs the compiler once for all tests. It returns the directory that has
// each block's JavaScript, and what the compiler printed in the file "complaints".
func compileTypeScript(t *testing.T) string {
	t.Helper()
	typescript := syntax{
		tag: "ts", extension: ".ts",
		declared: namesIn(`(?m)^(?:(?:declare |async )?(?:function|class|const|let|interface|type) (\w+)|` +
			`import (?:type )?\{([^}]+)\}|import (?:\* as )?(\w+) from)`),
		importLine: func(name, module string) string { return fmt.Sprintf(`import { %s } from "./%s.js"; `, name, module) },
		exportLine: func(name string) string { return fmt.Sprintf("export { %s };\n", name) },
		implied:    map[string]string{},
	}
	for _, name := range namesIn(`export (?:type )?\{([^}]+)\}`)(readFile(t, sdkFile(t, "typescript/dist/index.d.ts"))) {
		typescript.implied[name] = fmt.Sprintf(`import { %s } from "stepkeep"; `, name)
	}
	return program("manual-typescript", func(dir string) {
		files := typescript.modules(t)
		writeFiles(t, dir, files)
		makeNodeProject(t, dir)
		args := []string{
			sdkFile(t, "typescript/node_modules/typescript/bin/tsc"), "--ignoreConfig", "--strict", "--erasableSyntaxOnly",
			"--skipLibCheck", "--module", "nodenext", "--target", "es2023", "--lib", "es2023", "--types", "node",
		}
		cmd := command(nil, need.Program(t, "node"), append(args, slices.Sorted(maps.Keys(files))...)...)
		cmd.Dir = dir
		complaints, err := cmd.CombinedOutput()
		if err != nil {
			complaints = fmt.Appendln(complaints, err)
		}
		writeFiles(t, dir, map[string]string{"complaints": string(complaints)})
	})
}

func TestEveryBlockOfTheManualHasATagThatIsChecked(t *testing.T) {
	for _, p := range manual(t) {
		for _, tag := range []string{"golang", "py", "typescript", "js", "javascript"} {
			for _, b := range p.code(tag) {
				t.Errorf("%s:%d: no test checks a block that is tagged %s; use go, python or ts", p.name(), b.line, tag)
			}
		}
	}
}
