package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
)

// variableAnnotation holds the name of the variable that can stand in for a flag.
const variableAnnotation = "variable"

// markSettings gives each named flag a STEPKEEP_ variable. A decision or a filter
// must not have one: a forgotten export would then settle a payment, or hide one.
func markSettings(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		variable := "STEPKEEP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag := flags.Lookup(name)
		flag.Usage += " [$" + variable + "]"
		must(flags.SetAnnotation(name, variableAnnotation, []string{variable}))
	}
}

// credentialFlags reach the SDK through their variables, so that it alone reads such files.
var credentialFlags = []string{"token-file", "tls-ca", "client-cert", "client-key"}

// exportCredentials sets the variables of the credentialFlags that were typed.
func exportCredentials(flags *pflag.FlagSet) (err error) {
	for _, name := range credentialFlags {
		if flag := flags.Lookup(name); flag.Changed {
			err = errors.Join(err, os.Setenv(flag.Annotations[variableAnnotation][0], flag.Value.String()))
		}
	}
	if flags.Changed("token-file") {
		err = errors.Join(err, os.Unsetenv("STEPKEEP_TOKEN"))
	}
	return err
}

// configure fills the settings that were not typed from their variables.
func (c *cli) configure(cmd *cobra.Command) error {
	var err error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		variable := flag.Annotations[variableAnnotation]
		if err != nil || variable == nil {
			return
		}
		if value := os.Getenv(variable[0]); value != "" && !flag.Changed {
			err = flag.Value.Set(value)
			if err != nil {
				err = fmt.Errorf("invalid value %q in $%s: %w", value, variable[0], err)
			}
		} else if flag.Changed && flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	if err == nil && c.timeout < 0 {
		err = fmt.Errorf("the timeout %v is negative; use 0 for no limit", c.timeout)
	}
	c.addrTyped = cmd.Flags().Changed("addr")
	return err
}

// A textFlag is a string that will go into a request, where only UTF-8 can.
type textFlag string

func (f *textFlag) String() string { return string(*f) }
func (f *textFlag) Type() string   { return "string" }

func (f *textFlag) Set(s string) error {
	if !utf8.ValidString(s) {
		return errors.New("it is not valid UTF-8")
	}
	*f = textFlag(s)
	return nil
}

// eachText adds a flag that can be repeated, and passes each value to add.
func eachText(cmd *cobra.Command, name, usage string, add func(string) error) {
	cmd.Flags().Func(name, usage, func(s string) error {
		if err := new(textFlag).Set(s); err != nil {
			return err
		}
		return add(s)
	})
}

// filledFlag adds a flag whose value may not be empty, since an unset shell
// variable would then quietly mean the same as leaving the flag out.
func filledFlag(cmd *cobra.Command, value *string, name, usage string) {
	eachText(cmd, name, usage, func(s string) error {
		*value = s
		if strings.TrimSpace(s) == "" {
			return errors.New("it is empty")
		}
		return nil
	})
}

// pairFlag adds a flag that can be repeated, and puts each KEY=VALUE in pairs.
func pairFlag[V comparable](cmd *cobra.Command, pairs map[string]V, name, form, usage string, parse func(string) (V, error)) {
	eachText(cmd, name, usage+" `"+form+"` (can be repeated)", func(s string) error {
		key, text, ok := strings.Cut(s, "=")
		if !ok || key == "" {
			return errors.New("write it as " + form)
		}
		value, err := parse(text)
		if other, ok := pairs[key]; err == nil && ok && other != value {
			return fmt.Errorf("%q is already %#v, and a key of --%s has one value", key, other, name)
		}
		pairs[key] = value
		return err
	})
}

// pathsFlag adds a flag that can be repeated, for directories.
func pathsFlag(cmd *cobra.Command, paths *[]string, name, usage string) {
	cmd.Flags().Func(name, usage+" (can be repeated)", func(path string) error {
		*paths = append(*paths, path)
		if path == "" {
			return errors.New("it is empty")
		}
		return nil
	})
	must(cmd.MarkFlagDirname(name))
}

// numberFlag adds a flag that passes a whole number to set.
func numberFlag[N uint32 | uint64](cmd *cobra.Command, name string, least N, usage string, set func(N)) {
	cmd.Flags().Func(name, usage, func(s string) error {
		n, err := parseNumber(s, least)
		set(n)
		return err
	})
}

func parseNumber[N uint32 | uint64](s string, least N) (N, error) {
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil || n < uint64(least) || n != uint64(N(n)) {
		return 0, fmt.Errorf("write a whole number from %d to %d", least, ^N(0))
	}
	return N(n), nil
}

func asText(s string) (string, error) { return s, nil }

// enumFlag adds a flag that takes the word for a value of an enum.
func enumFlag[E interface {
	~int32
	protoreflect.Enum
}](cmd *cobra.Command, value *E, name, usage string) {
	choices := display.EnumChoices(*value)
	words := slices.SortedFunc(maps.Keys(choices), func(a, b string) int { return int(choices[a] - choices[b]) })
	cmd.Flags().Func(name, usage+": "+strings.Join(words, ", "), func(s string) error {
		number, ok := choices[strings.ToLower(s)]
		if !ok {
			return fmt.Errorf("use one of %s", strings.Join(words, ", "))
		} else if *value != 0 {
			return errors.New("give it only once")
		}
		*value = E(number)
		return nil
	})
	must(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// must panics on a mistake in how the commands are put together.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
