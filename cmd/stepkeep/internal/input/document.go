package input

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
)

// A Document is an optional JSON value that a user can type, or name a file for.
type Document struct {
	sources []source
}

// A source is an argument or flag, and the JSON or the path that it was given.
type source struct {
	name, text string
	isFile     bool
}

// TypedFlag adds a flag whose value is the JSON itself.
func (d *Document) TypedFlag(cmd *cobra.Command, name, usage string) {
	cmdline.EachText(cmd, name, usage, func(text string) error {
		d.sources = append(d.sources, source{name: "--" + name, text: text})
		return nil
	})
}

// FileFlag adds a flag that names a file with the JSON.
func (d *Document) FileFlag(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Func(name, usage+" (- is standard input)", func(path string) error {
		d.sources = append(d.sources, source{name: "--" + name, text: path, isFile: true})
		return nil
	})
}

// Read returns the JSON, or nil if none was given. If the command also takes the JSON as its
// last argument, pass that as typed. It is an error to give the value twice.
func (d *Document) Read(typed ...string) ([]byte, error) {
	sources := d.sources
	for _, text := range typed {
		sources = append(sources, source{name: "the last argument", text: text})
	}
	switch {
	case len(sources) == 0:
		return nil, nil
	case len(sources) > 1:
		return nil, cmdline.Usage(fmt.Errorf("both %s and %s give the value; keep one", sources[0].name, sources[1].name))
	case strings.TrimSpace(sources[0].text) == "":
		return nil, cmdline.Usage(fmt.Errorf("%s is empty", sources[0].name))
	case sources[0].isFile:
		return ReadJSON(sources[0].text)
	}
	return TypedJSON(sources[0].name, sources[0].text)
}

// TypedJSON checks and compacts JSON from the command line. An error calls its source name.
func TypedJSON(name, text string) ([]byte, error) {
	data, err := compactJSON([]byte(text))
	if err != nil {
		return nil, cmdline.Usage(fmt.Errorf(`%s is not JSON: %w; a string needs quotes of its own, as in '"text"'`, name, err))
	}
	return data, nil
}
