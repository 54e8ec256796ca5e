package cmdline

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// variableAnnotation is the annotation of a flag that holds the name of its environment variable.
const variableAnnotation = "variable"

// MarkSettings lets a STEPKEEP_ environment variable stand in for each named flag. Never mark a
// decision or a filter: a forgotten export would then resolve a payment, or hide one.
func MarkSettings(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		variable := "STEPKEEP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag := flags.Lookup(name)
		flag.Usage += " [$" + variable + "]"
		Must(flags.SetAnnotation(name, variableAnnotation, []string{variable}))
	}
}

// Variable returns the name of a setting's environment variable, or "" for any other flag.
func Variable(flag *pflag.Flag) string {
	if names := flag.Annotations[variableAnnotation]; len(names) > 0 {
		return names[0]
	}
	return ""
}

// ReadVariables fills each setting that was not typed from its variable, and refuses one that was typed empty.
func ReadVariables(flags *pflag.FlagSet) error {
	var err error
	flags.VisitAll(func(flag *pflag.Flag) {
		if err == nil && Variable(flag) != "" {
			err = readVariable(flag)
		}
	})
	return err
}

func readVariable(flag *pflag.Flag) error {
	if flag.Changed {
		if flag.Value.Type() == "string" && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", flag.Name)
		}
		return nil
	}
	value := os.Getenv(Variable(flag))
	if value == "" {
		return nil
	}
	if err := flag.Value.Set(value); err != nil {
		return fmt.Errorf("invalid value %q in $%s: %w", value, Variable(flag), err)
	}
	return nil
}
