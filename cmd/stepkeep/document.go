package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A document is an optional JSON value that can be typed or be in a file.
type document struct {
	sources []source
}

// A source is an argument or flag, and the JSON or the path that it was given.
type source struct {
	name, text string
	isFile     bool
}

func (d *document) typedFlag(cmd *cobra.Command, name, usage string) {
	eachText(cmd, name, usage, func(text string) error {
		d.sources = append(d.sources, source{"--" + name, text, false})
		return nil
	})
}

func (d *document) fileFlag(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Func(name, usage+" (- is standard input)", func(path string) error {
		d.sources = append(d.sources, source{"--" + name, path, true})
		return nil
	})
}

// read returns the JSON, or nil if none was given. typed is what is left of the
// command's arguments.
func (d *document) read(typed ...string) ([]byte, error) {
	sources := d.sources
	for _, text := range typed {
		sources = append(sources, source{"the last argument", text, false})
	}
	switch {
	case len(sources) == 0:
		return nil, nil
	case len(sources) > 1:
		return nil, usageError{fmt.Errorf("both %s and %s give the value; keep one", sources[0].name, sources[1].name)}
	case strings.TrimSpace(sources[0].text) == "":
		return nil, usageError{fmt.Errorf("%s is empty", sources[0].name)}
	case sources[0].isFile:
		return readJSONFile(sources[0].text)
	}
	return typedJSON(sources[0].name, sources[0].text)
}

func typedJSON(name, text string) ([]byte, error) {
	data, err := compactJSON([]byte(text))
	if err != nil {
		return nil, usageError{fmt.Errorf(`%s is not JSON: %w; a string needs quotes of its own, as in '"text"'`, name, err)}
	}
	return data, nil
}

// optionalJSON is makeValue for what a document has read.
func (r *remote) optionalJSON(ctx context.Context, workflowID string, data []byte) (*stepkeepv1.Value, error) {
	if data == nil {
		return nil, nil
	}
	return r.makeValue(ctx, workflowID, data, true)
}
