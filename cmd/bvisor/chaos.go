package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
)

func init() { addCommand(chaosCommand) }

func chaosCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "chaos [flags] [--] CMD [ARG...]",
		Short: "Run a program in a sandbox in which things go wrong",
		Long: `Run a program in a sandbox in which things go wrong, and print each fault.
A seed repeats the same choices. With no fault named, a few of each are made.

CALLS  syscalls with commas between them, or "all" for those that bvisor answers
RATE   5%, 0.05 or 1/20; every call if left out
ACTOR  command, process, thread, fdtable, or random for one of those;
       or sandbox, reader, vfs, network or limits, which end the sandbox
WHEN   a TIME after the start, or CALLS[:RATE]; within a second if left out`,
		Example: `  bvisor chaos --seed 7 make test
  bvisor chaos --fail write:ENOSPC:5% --only tar -- tar cf /tmp/a.tar .
  bvisor chaos --delay connect:2s --kill process:500ms -- ./server`,
	}
	var plan chaos.Plan
	flags := cmd.Flags()
	flags.Uint64Var(&plan.Seed, "seed", 0, "make the choices that seed `N` made before (default random)")
	only := flags.String("only", "", "spare every process but those of the program `NAME`")
	flags.Var(faultFlag{chaos.Fail, &plan}, "fail", "make calls fail: `CALLS:ERRNO[:RATE]`")
	flags.Var(faultFlag{chaos.Delay, &plan}, "delay", "make calls wait: `CALLS:TIME[:RATE]`")
	flags.Var(faultFlag{chaos.Kill, &plan}, "kill", "kill an actor and its subtree: `ACTOR[:WHEN]`")
	flags.Var(faultFlag{chaos.Panic, &plan}, "panic", "make an actor panic: `ACTOR[:WHEN]`")

	return sandboxCommand(cmd, hooks{create: func(ctx context.Context, cfg bvisor.Config) (*bvisor.Sandbox, error) {
		if !flags.Changed("seed") {
			plan.Seed = rand.Uint64N(1e9) // Short enough to type again.
		}
		if len(plan.Faults) == 0 {
			plan.Faults = mixedFaults()
		}
		for i := range plan.Faults {
			plan.Faults[i].Program = *only
		}
		out := logWriter{term.IsTerminal(int(os.Stderr.Fd()))}
		plan.Report = func(action chaos.Action) { fmt.Fprintf(out, "bvisor: chaos: %s\n", action) }
		sb, err := chaos.New(ctx, cfg, plan)
		if err == nil {
			notef("chaos: seed %d", plan.Seed)
		}
		return sb, err
	}})
}

// mixedFaults is mild enough for a short command to get somewhere, most of the time.
func mixedFaults() []chaos.Fault {
	all := []string{"all"}
	return []chaos.Fault{
		{Effect: chaos.Kill, Calls: all, Rate: 0.001},
		{Effect: chaos.Panic, Calls: all, Rate: 0.001},
		{Effect: chaos.Fail, Calls: all, Rate: 0.005, Errno: syscall.EIO},
		{Effect: chaos.Delay, Calls: all, Rate: 0.02, Delay: 10 * time.Millisecond},
	}
}

// faultFlag adds a fault to a plan each time that it is given.
type faultFlag struct {
	effect chaos.Effect
	plan   *chaos.Plan
}

func (faultFlag) Type() string   { return "fault" }
func (faultFlag) String() string { return "" }

func (f faultFlag) Set(text string) error {
	fault, err := parseFault(f.effect, text)
	if err == nil {
		f.plan.Faults = append(f.plan.Faults, fault)
	}
	return err
}

func parseFault(effect chaos.Effect, text string) (fault chaos.Fault, err error) {
	fault.Effect = effect
	parts := strings.Split(strings.ToLower(text), ":")
	for i := range parts {
		if parts[i] = strings.TrimSpace(parts[i]); parts[i] == "" || i > 2 {
			return fault, errors.New("want one to three parts with colons between them, none of them empty")
		}
	}
	switch {
	case effect == chaos.Kill || effect == chaos.Panic:
		err = parseStrike(&fault, parts)
	case len(parts) == 1:
		err = errors.New("want calls and then an errno or a time, as in --fail open:EIO or --delay connect:2s")
	case effect == chaos.Fail:
		fault.Calls = callNames(parts[0])
		fault.Errno, err = parseErrno(parts[1])
	default:
		fault.Calls = callNames(parts[0])
		err = (*timeoutValue)(&fault.Delay).Set(parts[1])
	}
	if err == nil && len(parts) == 3 {
		fault.Rate, err = parseRate(parts[2])
	}
	return fault, err
}

func parseStrike(fault *chaos.Fault, parts []string) error {
	if kind := strings.NewReplacer("-", "", "_", "", " ", "").Replace(parts[0]); kind != "random" && kind != "any" {
		fault.Actor = bvisor.ActorKind(kind)
	}
	if len(parts) == 1 {
		return nil
	}
	if !strings.ContainsAny(parts[1][:1], "0123456789.-") {
		fault.Calls = callNames(parts[1])
		return nil
	}
	err := (*timeoutValue)(&fault.After).Set(parts[1])
	fault.After = max(fault.After, time.Nanosecond) // A typed 0 is "at once", not "unset".
	return err
}

func callNames(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// parseErrno reads ENOSPC, nospc, -ENOSPC, 28 or "no space left on device".
func parseErrno(text string) (syscall.Errno, error) {
	const lastErrno = 255
	word := strings.ToUpper(strings.TrimPrefix(text, "-"))
	synonyms := map[syscall.Errno]string{unix.EAGAIN: "EWOULDBLOCK", unix.EDEADLK: "EDEADLOCK", unix.EOPNOTSUPP: "EOPNOTSUPP"}
	for errno := syscall.Errno(1); errno <= lastErrno; errno++ {
		for _, name := range []string{unix.ErrnoName(errno), synonyms[errno]} {
			if name != "" && (word == name || "E"+word == name || word == strconv.Itoa(int(errno)) || strings.EqualFold(word, errno.Error())) {
				return errno, nil
			}
		}
	}
	return 0, fmt.Errorf("%q is not an errno; write a name such as EIO or ENOSPC, or its number", text)
}

// parseRate reads 5%, 0.05, 1/20 or "1 in 20".
func parseRate(text string) (float64, error) {
	plain := strings.NewReplacer(" ", "", "%", "/100", "in", "/", "always", "1").Replace(text)
	top, bottom, isRatio := strings.Cut(plain, "/")
	if !isRatio {
		bottom = "1"
	}
	hits, err1 := strconv.ParseFloat(top, 64)
	calls, err2 := strconv.ParseFloat(bottom, 64)
	if rate := hits / calls; err1 == nil && err2 == nil && hits > 0 && rate > 0 && rate <= 1 {
		return rate, nil
	}
	return 0, fmt.Errorf("%q is not a rate; write 5%%, 0.05 or 1/20, above 0 and at most 100%%", text)
}
