package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/syscalls"
)

func init() {
	addFlags("Debugging", func(flags *pflag.FlagSet) hooks {
		filter := flags.String("trace", "", "print intercepted calls; --trace=`FILTER` picks by name, family or verdict: openat,sockets,denied,!look")
		flags.Lookup("trace").NoOptDefVal = "all"
		asJSON := flags.Bool("trace-json", false, "trace as JSON lines")
		path := flags.String("trace-file", "", "trace to `FILE`, not to standard error")
		tree := flags.Bool("tree", false, "print the actor tree that the run had")
		stats := flags.Bool("stats", false, "print the run's engine, time, memory and calls")
		var history *history
		var engine bvisor.EngineChoice
		var config *bvisor.Config // complete only once every group has configured it
		return hooks{
			configure: func(cfg *bvisor.Config) (err error) {
				config = cfg
				if *filter != "" || *asJSON || *path != "" {
					cfg.Hooks.Trace, err = newTraceHook(cmp.Or(*filter, "all"), *asJSON, *path)
				}
				return err
			},
			started: func(ctx context.Context, sb *bvisor.Sandbox) (err error) {
				if engine = sb.Engine(); *tree {
					history, err = recordHistory(ctx, sb)
				}
				return err
			},
			finished: func(res *bvisor.Result) {
				if *tree {
					history.print(os.Stderr)
				}
				if *stats {
					printStats(os.Stderr, engine, res)
				}
				explainDenials(res, config.Network)
				explainStaleFiles(res)
			},
		}
	})
}

func newTraceHook(filter string, asJSON bool, path string) (func(bvisor.Syscall), error) {
	wanted, err := parseFilter(filter)
	if err != nil {
		return nil, err
	}
	file, ending := os.Stderr, "\n"
	if path != "" {
		if file, err = os.Create(path); err != nil {
			return nil, fmt.Errorf("--trace-file: %w", err)
		}
	}
	if term.IsTerminal(int(file.Fd())) {
		ending = "\r\n" // it may be in raw mode
	}
	logger := zerolog.New(zerolog.SyncWriter(file))
	return func(call bvisor.Syscall) {
		switch {
		case !wanted(call):
		case asJSON:
			logger.Log().EmbedObject(call).Send()
		default:
			_, _ = io.WriteString(file, call.String()+ending)
		}
	}, nil
}

func filterWord(text string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), " ", "-")
}

// parseFilter reads a list of syscalls, families and verdicts. A call is wanted if it matches any
// plain word, or there is none, and no word with "!" in front.
func parseFilter(filter string) (func(bvisor.Syscall) bool, error) {
	known := []string{"all", "denied", "continued", "failed", "answered"}
	for _, d := range syscalls.Describe() {
		known = append(known, d.Name, filterWord(d.Family))
	}
	var included, excluded []string
	for item := range strings.SplitSeq(filter, ",") {
		word, negated := strings.CutPrefix(filterWord(item), "!")
		switch {
		case word == "":
		case !slices.Contains(known, word):
			return nil, fmt.Errorf("--trace: %q is no syscall, family or verdict; see \"bvisor syscalls\", or use denied or failed", item)
		case negated:
			excluded = append(excluded, word)
		default:
			included = append(included, word)
		}
	}
	return func(call bvisor.Syscall) bool {
		matches := func(word string) bool {
			return word == "all" || word == call.Syscall || word == filterWord(call.Family) || word == call.Verdict() ||
				word == "failed" && call.Errno != 0
		}
		return (included == nil || slices.ContainsFunc(included, matches)) && !slices.ContainsFunc(excluded, matches)
	}, nil
}
