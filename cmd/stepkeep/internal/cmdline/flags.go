package cmdline

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A TextFlag is a string flag that accepts only UTF-8, since a request can hold nothing else.
type TextFlag string

func (f *TextFlag) String() string { return string(*f) }

// Type implements pflag.Value.
func (f *TextFlag) Type() string { return "string" }

// Set implements pflag.Value.
func (f *TextFlag) Set(s string) error {
	if !utf8.ValidString(s) {
		return errors.New("it is not valid UTF-8")
	}
	*f = TextFlag(s)
	return nil
}

// EachText adds a flag that can be repeated, and passes each value to add.
func EachText(cmd *cobra.Command, name, usage string, add func(string) error) {
	cmd.Flags().Func(name, usage, func(s string) error {
		var text TextFlag
		if err := text.Set(s); err != nil {
			return err
		}
		return add(s)
	})
}

// NonEmptyFlag adds a flag whose value may not be empty, since an unset shell
// variable would then quietly mean the same as leaving the flag out.
func NonEmptyFlag(cmd *cobra.Command, value *string, name, usage string) {
	EachText(cmd, name, usage, func(s string) error {
		*value = s
		if strings.TrimSpace(s) == "" {
			return errors.New("it is empty")
		}
		return nil
	})
}

// PairFlag adds a flag that can be repeated, and puts each KEY=VALUE in pairs. It refuses two
// different values for one key. The form is how the help writes a pair.
func PairFlag[V comparable](cmd *cobra.Command, pairs map[string]V, name, form, usage string, parse func(string) (V, error)) {
	EachText(cmd, name, usage+" `"+form+"` (can be repeated)", func(s string) error {
		key, text, ok := strings.Cut(s, "=")
		if !ok || key == "" {
			return errors.New("write it as " + form)
		}
		value, err := parse(text)
		if err != nil {
			return err
		}
		if other, ok := pairs[key]; ok && other != value {
			return fmt.Errorf("%q is already %#v, and a key of --%s has one value", key, other, name)
		}
		pairs[key] = value
		return nil
	})
}

// PathsFlag adds a flag that can be repeated, for directories.
func PathsFlag(cmd *cobra.Command, paths *[]string, name, usage string) {
	cmd.Flags().Func(name, usage+" (can be repeated)", func(path string) error {
		*paths = append(*paths, path)
		if path == "" {
			return errors.New("it is empty")
		}
		return nil
	})
	Must(cmd.MarkFlagDirname(name))
}

// NumberFlag adds a flag that takes a whole number of at least least, and passes it to set.
func NumberFlag[N uint32 | uint64](cmd *cobra.Command, name string, least N, usage string, set func(N)) {
	cmd.Flags().Func(name, usage, func(s string) error {
		n, err := ParseNumber(s, least)
		set(n)
		return err
	})
}

// ParseNumber reads a whole number that is at least least and fits in N.
func ParseNumber[N uint32 | uint64](s string, least N) (N, error) {
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil || n < uint64(least) || n != uint64(N(n)) {
		return 0, fmt.Errorf("write a whole number from %d to %d", least, ^N(0))
	}
	return N(n), nil
}

// AsText is the parse function of a [PairFlag] whose values are any text.
func AsText(s string) (string, error) { return s, nil }

// EnumFlag adds a flag that takes the word for a value of an enum.
func EnumFlag[E interface {
	~int32
	protoreflect.Enum
}](cmd *cobra.Command, value *E, name, usage string) {
	choices := display.EnumChoices(*value)
	words := slices.SortedFunc(maps.Keys(choices), func(a, b string) int { return int(choices[a] - choices[b]) })
	cmd.Flags().Func(name, usage+": "+strings.Join(words, ", "), func(s string) error {
		number, ok := choices[strings.ToLower(s)]
		if !ok {
			return fmt.Errorf("use one of %s", strings.Join(words, ", "))
		}
		if *value != 0 {
			return errors.New("give it only once")
		}
		*value = E(number)
		return nil
	})
	Must(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// Must panics on a mistake in how the commands are put together.
func Must(err error) {
	if err != nil {
		panic(err)
	}
}

// ParseAmount reads the limit of a budget.
func ParseAmount(s string) (float64, error) {
	amount, err := strconv.ParseFloat(s, 64)
	if err != nil || limit.Amount("unit", amount) != nil {
		return 0, errors.New("give a number from 0 to 1e15 with no symbol or comma, such as 50000 or 12.50")
	}
	return amount, nil
}
