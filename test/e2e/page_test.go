package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A page is a Markdown file, split into fenced blocks and the prose around them.
type page struct {
	path   string
	prose  string
	fenced []block
}

type block struct {
	language, text string
	// line is the number of the first line of text.
	line int
	// introduction is the paragraph before the block.
	introduction string
}

var (
	saveAs = regexp.MustCompile("\\bas\\s+`([\\w./-]+\\.(?:go|py|ts|mjs))`")
	// programMarks has, for each language, the patterns that a program has all of.
	programMarks = map[string][]*regexp.Regexp{
		"go":     {regexp.MustCompile(`(?m)^package main$`), regexp.MustCompile(`/stepkeep/client"`)},
		"python": {regexp.MustCompile(`(?m)^(import|from) stepkeep\b`), regexp.MustCompile(`\bClient\(`)},
		"ts":     {regexp.MustCompile(`from "stepkeep"`), regexp.MustCompile(`\bnew Client\(`)},
	}
)

// savedAs returns the file that the reader is told to save a block of code as, if any.
func (b block) savedAs() string {
	match := saveAs.FindStringSubmatch(b.introduction)
	if match == nil || programMarks[b.language] == nil {
		return ""
	}
	return match[1]
}

// isProgram reports whether a block is a whole file of code, and not a fragment.
func (b block) isProgram() bool {
	marks := programMarks[b.language]
	lacks := func(mark *regexp.Regexp) bool { return !mark.MatchString(b.text) }
	return b.savedAs() != "" || marks != nil && !slices.ContainsFunc(marks, lacks)
}

// manual returns the README, that of the examples and every page of docs.
func manual(t *testing.T) (pages []page) {
	t.Helper()
	paths, err := filepath.Glob(root + "/docs/*/*.md")
	check(t, err)
	top, err := filepath.Glob(root + "/docs/*.md")
	check(t, err)
	for _, path := range slices.Concat(paths, top, []string{root + "/README.md", root + "/examples/README.md"}) {
		pages = append(pages, readPage(t, path))
	}
	return pages
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	p := page{path: path}
	var open *block
	var sinceLastBlock string
	for i, line := range slices.Collect(strings.Lines(readFile(t, path))) {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			paragraphs := strings.Split(strings.TrimSpace(sinceLastBlock), "\n\n")
			open = &block{language: language, line: i + 2, introduction: paragraphs[len(paragraphs)-1]}
			sinceLastBlock = ""
		case fence:
			p.fenced, open = append(p.fenced, *open), nil
		case open != nil:
			open.text += line
		default:
			p.prose += line
			sinceLastBlock += line
		}
	}
	if open != nil {
		t.Fatalf("%s:%d: the block is never closed", path, open.line)
	}
	return p
}

func (p page) blocks(language string) []block {
	return slices.DeleteFunc(slices.Clone(p.fenced), func(b block) bool { return b.language != language })
}

// name returns the page's path from docs, or from the top of the repository for a page outside docs.
func (p page) name() string {
	return strings.TrimPrefix(strings.TrimPrefix(p.path, root+"/"), "docs/")
}

// moduleName returns a name for one of the page's blocks that Python and TypeScript can import.
func (p page) moduleName(b block) string {
	return fmt.Sprint(strings.NewReplacer("/", "_", "-", "_", ".md", "_").Replace(p.name()), b.line)
}

// testedBySDKs has the pages whose Python and JavaScript need other libraries. The SDKs' own tests run those blocks.
var testedBySDKs = []string{"integrations/langgraph.md", "integrations/model-calls.md"}

// code returns the blocks of a language that this package checks.
func (p page) code(language string) []block {
	if language != "go" && slices.Contains(testedBySDKs, p.name()) {
		return nil
	}
	return p.blocks(language)
}

// isForAnotherLanguage reports whether an sh block names a file that the page saves in a language other than this one.
func (p page) isForAnotherLanguage(commands block, language string) bool {
	return slices.ContainsFunc(p.fenced, func(b block) bool {
		return b.language != language && b.savedAs() != "" && strings.Contains(commands.text, b.savedAs())
	})
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func (p page) relativeLinks() (targets []string) {
	for _, m := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
		if !strings.Contains(m[1], ":") {
			targets = append(targets, m[1])
		}
	}
	return targets
}

// anchors returns the fragments that GitHub gives to the page's headings.
func (p page) anchors() (anchors []string) {
	for _, m := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return anchors
}

// wantInReadme compares an example's output with the block of the examples' README that starts with opening.
func wantInReadme(t *testing.T, opening, got string) {
	t.Helper()
	for _, b := range readPage(t, root+"/examples/README.md").blocks("text") {
		if strings.HasPrefix(b.text, opening) {
			wantEqual(t, "the output", got, strings.TrimSpace(b.text))
			return
		}
	}
	t.Errorf("the README shows no output that starts with %q", opening)
}
