package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bvisor/bvisor"
)

func printStats(w io.Writer, engine bvisor.EngineChoice, res *bvisor.Result) {
	_, _ = fmt.Fprintf(w, "engine       %s: %s\n", engine.Engine, oneLine(engine.Why))
	total := 0
	for _, count := range res.Calls {
		total += count
	}
	_, _ = fmt.Fprintf(w, "time         %v\nCPU time     %v\npeak memory  %.1f MiB\ncalls        %d\n",
		res.Duration.Round(10*time.Microsecond), res.CPUTime.Round(10*time.Microsecond), float64(res.PeakMemory)/(1<<20), total)
	mostFirst := func(a, b string) int { return cmp.Or(res.Calls[b]-res.Calls[a], strings.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(res.Calls), mostFirst) {
		_, _ = fmt.Fprintf(w, "  %-18s %d\n", name, res.Calls[name])
	}
}

// maxExplained is how many denials are spelt out after a failure.
const maxExplained = 10

// explainDenials says what the sandbox refused a command, since the program's own message
// speaks only of a missing file or an unreachable host.
func explainDenials(res *bvisor.Result, network bvisor.Network) {
	var denials, unreached []bvisor.Denial
	for _, d := range res.Denials {
		switch {
		case res.ExitCode == 0 && d.Kind != "network" && d.Kind != "http":
			// Programs probe for files and calls all the time, but seldom for hosts.
		case d.Kind == "proxy":
			unreached = append(unreached, d)
		default:
			denials = append(denials, d)
		}
	}
	defer explainProxy(unreached)
	for i, d := range denials {
		if i == maxExplained {
			notef("and %d more were denied; --trace=denied shows them all", len(denials)-i)
			return
		}
		times := ""
		if d.Count > 1 {
			times = fmt.Sprintf(" %d times", d.Count)
		}
		notef("denied %s %q%s (%s); %s", d.Kind, d.Target, times, d.Rule, remedy(d, network))
	}
}

// explainStaleFiles warns of wrong data, of which the program itself can know nothing.
func explainStaleFiles(res *bvisor.Result) {
	for _, name := range res.StaleFiles[:min(len(res.StaleFiles), maxExplained)] {
		notef("a process may have read the old content of %q after it was written; open it for writing before any process reads it", name)
	}
}

// remedy names the flag that would allow what was denied.
func remedy(d bvisor.Denial, network bvisor.Network) string {
	switch {
	case d.Kind == "path" && d.Rule == "hide":
		return "allow it by dropping its --hide, or with --expose " + shellWord(d.Target)
	case d.Kind == "path":
		return "allow it with --expose " + shellWord(d.Target)
	case d.Kind == "network":
		return networkRemedy(d, network)
	case d.Kind == "http":
		return httpRemedy(d)
	}
	return "no flag allows it"
}

// shellWord quotes text so that a line that is pasted into a shell runs nothing of the guest's.
func shellWord(text string) string {
	plain := func(r rune) bool {
		return r < 128 && (unicode.IsLetter(r) || unicode.IsDigit(r)) || strings.ContainsRune("/._-:", r)
	}
	if text != "" && !strings.ContainsFunc(text, func(r rune) bool { return !plain(r) }) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func networkRemedy(d bvisor.Denial, network bvisor.Network) string {
	if rule, denied := strings.CutPrefix(d.Rule, "deny "); denied {
		return "allow it by dropping --deny-net " + shellWord(rule)
	}
	if strings.HasPrefix(d.Rule, "it needs") {
		return `see "bvisor doctor"`
	}
	address, _, _ := strings.Cut(d.Target, " (") // a name may follow
	if network.Mode == "" && len(network.Allow) == 0 {
		// Alone, a first --allow-net would shut out every other destination.
		return "allow it with --net outbound --allow-net " + shellWord(address)
	}
	return "allow it with --allow-net " + shellWord(address)
}
