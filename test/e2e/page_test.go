package e2e

import (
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
}

// manual returns the README, that of the examples and every page of docs.
func manual(t *testing.T) (pages []page) {
	t.Helper()
	paths, err := filepath.Glob(root + "/docs/*/*.md")
	check(t, err)
	for _, path := range append(paths, root+"/README.md", root+"/examples/README.md") {
		pages = append(pages, readPage(t, path))
	}
	return pages
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	p := page{path: path}
	var open *block
	for i, line := range slices.Collect(strings.Lines(readFile(t, path))) {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &block{language: language, line: i + 2}
		case fence:
			p.fenced, open = append(p.fenced, *open), nil
		case open != nil:
			open.text += line
		default:
			p.prose += line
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
