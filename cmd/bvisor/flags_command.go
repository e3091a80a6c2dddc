package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/bvisor/bvisor"
)

var logLevels = []string{"trace", "debug", "info", "warn", "error", "off"}

func init() {
	addFlags("Command", func(flags *pflag.FlagSet) hooks {
		cwd := flags.String("cwd", "", "start in `DIR` instead of the current directory")
		makeDir := flags.Bool("make-dir", false, "make that directory in the sandbox if it is missing")
		env := flags.StringArray("env", nil, "set the variable `K=V`; K alone passes on its current value")
		inherit := flags.Bool("inherit-env", false, "pass on the whole environment, secrets included")
		var timeout timeoutValue
		flags.Var(&timeout, "timeout", "kill the command after `TIME`: 5s, 2m, or a number of milliseconds")
		level := flags.String("log-level", "off", "log to standard error from `LEVEL` up: "+strings.Join(logLevels, ", "))
		completeWith(flags, "log-level", logLevels...)

		return hooks{configure: func(cfg *bvisor.Config) (err error) {
			cfg.Dir, cfg.InheritEnv, cfg.Timeout = *cwd, *inherit, time.Duration(timeout)
			cfg.MakeDir = *makeDir
			if cfg.Env, err = variables(*env); err != nil {
				return err
			}
			cfg.Logger, err = newLogger(*level)
			return err
		}}
	})
}

func variables(given []string) ([]string, error) {
	var env []string
	for _, entry := range given {
		key, value, ok := strings.Cut(entry, "=")
		if !ok {
			value, ok = os.LookupEnv(key)
		}
		if key == "" || !ok {
			return nil, fmt.Errorf("--env %q: write NAME=VALUE, or the name of a variable that is set", entry)
		}
		env = append(env, key+"="+value)
	}
	return env, nil
}

func newLogger(name string) (*zerolog.Logger, error) {
	lower := strings.ToLower(name)
	if !slices.Contains(logLevels, lower) {
		return nil, fmt.Errorf("--log-level %q: use one of %s", name, strings.Join(logLevels, ", "))
	}
	if lower == "off" {
		return nil, nil
	}
	level, err := zerolog.ParseLevel(lower)
	if err != nil {
		return nil, err
	}
	zerolog.TimeFieldFormat = time.RFC3339Nano
	console := zerolog.ConsoleWriter{Out: logWriter{term.IsTerminal(2)}, NoColor: true, TimeFormat: "15:04:05.000"}
	logger := zerolog.New(console).Level(level).With().Timestamp().Logger()
	return &logger, nil
}

// timeoutValue is a duration in which a bare number is milliseconds.
type timeoutValue time.Duration

func (v *timeoutValue) Type() string { return "duration" }

func (v *timeoutValue) String() string {
	if *v == 0 {
		return "0" // The spelling for which pflag prints no default.
	}
	return time.Duration(*v).String()
}

func (v *timeoutValue) Set(text string) error {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "ms"
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return errors.New("want a time such as 5s or 1m30s, a number of milliseconds, or 0 for none")
	}
	*v = timeoutValue(duration)
	return nil
}
