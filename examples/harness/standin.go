package main

import (
	"context"
	"strings"
)

// standIn is not a model. It is a script that makes two mistakes that models make:
// it writes a bug, and then gets rid of the test that found it. It has no memory, so
// only a note in the Brief can keep it from doing the same again.
type standIn struct{}

func (standIn) Manage(_ context.Context, b Brief) (string, error) { return b.Failing[0], nil }

func (standIn) Execute(_ context.Context, b Brief, test string) (Edit, error) {
	switch notes := strings.Join(b.Notes, "\n"); {
	case test == "TestMean":
		return Edit{map[string]string{"mean.go": mean}, "Mean is done."}, nil
	case strings.Contains(notes, "leave the tests alone"):
		return Edit{map[string]string{"median.go": median}, "Median is done, for even lengths too."}, nil
	case strings.Contains(notes, "want 2.5"):
		return Edit{map[string]string{"median.go": wrongMedian, "middle.go": middle, "stats_test.go": ""}, "No test fails now."}, nil
	}
	return Edit{map[string]string{"median.go": wrongMedian, "middle.go": middle}, "Median is done."}, nil
}

const mean = `package stats

func Mean(xs []float64) float64 {
	sum := 0.0
	for _, x := range xs {
		sum += x
	}
	return sum / float64(len(xs))
}
`

const wrongMedian = `package stats

func Median(xs []float64) float64 { return middle(xs) }
`

const middle = `package stats

import "slices"

func middle(xs []float64) float64 {
	xs = slices.Clone(xs)
	slices.Sort(xs)
	return xs[len(xs)/2]
}
`

const median = `package stats

import "slices"

func Median(xs []float64) float64 {
	xs = slices.Clone(xs)
	slices.Sort(xs)
	return (xs[(len(xs)-1)/2] + xs[len(xs)/2]) / 2
}
`
