// Command report turns the JSON lines of compare.sh and run.sh into Markdown
// tables on standard output, and into a chart.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
)

func main() {
	chartFile := flag.String("chart", "", "write the chart to this SVG `FILE`")
	flag.Parse()
	if err := report(os.Stdout, *chartFile, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func report(out io.Writer, chartFile string, files []string) error {
	if len(files) == 0 {
		return errors.New("usage: report [-chart FILE.svg] FILE.jsonl [FILE.jsonl ...]")
	}
	var all results
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := all.read(string(content)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	if len(all) == 0 {
		return errors.New("there are no results in those files")
	}
	if chartFile != "" {
		if err := os.WriteFile(chartFile, []byte(chart(all)), 0o644); err != nil {
			return err
		}
	}
	_, err := io.WriteString(out, markdown(all))
	return err
}
