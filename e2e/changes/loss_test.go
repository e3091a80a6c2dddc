package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// TestNoWorkIsLost plays random histories of a family of sandboxes and their host, and checks each Apply.
// Every write has a word of its own, by which its content can be found wherever it has gone.
// BVISOR_TEST_SEEDS sets the number of histories.
func TestNoWorkIsLost(t *testing.T) {
	harness.InOneSetting(t)
	t.Parallel()
	seeds := 10
	if text := os.Getenv("BVISOR_TEST_SEEDS"); text != "" {
		var err error
		seeds, err = strconv.Atoi(text)
		must(t, err)
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			h := newHistory(t, uint64(seed))
			for step := 0; step < 60 && !t.Failed(); step++ {
				h.step()
			}
			if t.Failed() {
				t.Log("\n" + strings.ReplaceAll(strings.Join(h.log, "\n"), h.top+"/", ""))
			}
		})
	}
}

// listing has what is at each path: the words in a file or symlink, or isDir.
type listing map[string]string

const isDir = "/"

func (l listing) count(word string) (n int) {
	for _, text := range l {
		if slices.Contains(strings.Fields(text), word) {
			n++
		}
	}
	return n
}

func (l listing) words() []string {
	return slices.DeleteFunc(strings.Fields(strings.Join(slices.Collect(maps.Values(l)), " ")), func(w string) bool { return w == isDir })
}

// files is what the host and a sandbox have in common.
type files struct {
	readDir  func(string) ([]fs.DirEntry, error)
	readFile func(string) ([]byte, error)
	readlink func(string) (string, error)
}

func (f files) list(dirs ...string) listing {
	l := listing{}
	for _, dir := range dirs {
		entries, _ := f.readDir(dir)
		for _, entry := range entries {
			name := dir + "/" + entry.Name()
			if entry.IsDir() {
				l[name] = isDir
				maps.Copy(l, f.list(name))
			} else if target, err := f.readlink(name); err == nil {
				l[name] = target
			} else if text, err := f.readFile(name); err == nil {
				l[name] = string(text)
			}
		}
	}
	return l
}

// player is a sandbox, and what its guests have done.
type player struct {
	*bvisor.Sandbox
	name      string
	family    int
	seen      map[string]bool // paths
	destroyed map[string]bool // words
}

type history struct {
	t       *testing.T
	rng     *rand.Rand
	top     string
	cfg     bvisor.Config
	players []*player
	serial  int
	copied  map[string]bool    // words that have been in two files at once
	hostHad map[[2]string]bool // paths with their contents
	// hostRemoved says that a moved file's source may have gone, other than by an Apply in the same family.
	hostRemoved bool
	log         []string
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{t: t, rng: rand.New(rand.NewPCG(seed, 0)), top: harness.Dir(t), copied: map[string]bool{}, hostHad: map[[2]string]bool{}}
	for _, name := range []string{"p/a/a/c", "p/a/b", "p/a/c", "p/b/a", "p/b/x.o", "p/c", "p/d", "out/a/b", "out/c"} {
		must(t, os.MkdirAll(path.Dir(h.top+"/"+name), 0o755))
		must(t, os.WriteFile(h.top+"/"+name, []byte(h.word()), 0o644))
	}
	must(t, os.Symlink(h.word(), h.top+"/p/b/d"))
	h.cfg = bvisor.Config{Dir: h.top + "/p", Hide: []string{"secret"}}
	h.players = []*player{{harness.New(t, h.cfg), "first", 0, map[string]bool{}, map[string]bool{}}}
	return h
}

func pick[T any](h *history, from ...T) T { return from[h.rng.IntN(len(from))] }

func (h *history) word() string {
	h.serial++
	return fmt.Sprintf("w%d ", h.serial)
}

func (h *history) note(format string, args ...any) {
	h.log = append(h.log, fmt.Sprintf(format, args...))
}

func (h *history) host() listing {
	l := files{os.ReadDir, os.ReadFile, os.Readlink}.list(h.top)
	for name, text := range l {
		h.hostHad[[2]string{name, text}] = true
	}
	return l
}

func (h *history) view(p *player) listing {
	return files{p.ReadDir, p.ReadFile, p.Readlink}.list(h.top, "/tmp")
}

// paths picks something that exists, and a name in a directory.
func (h *history) paths(l listing, moreDirs ...string) (old, fresh string) {
	olds, dirs := []string{h.top + "/p/c"}, append(moreDirs, h.top+"/p", h.top+"/p")
	for _, name := range slices.Sorted(maps.Keys(l)) {
		if path.Dir(name) != h.top {
			olds = append(olds, name)
		}
		if l[name] == isDir {
			dirs = append(dirs, name)
		}
	}
	return pick(h, olds...), pick(h, dirs...) + "/" + pick(h, "a", "b", "c", "d", "a", "b", "x.o", ".gitconfig", "secret")
}

func (h *history) step() {
	p := pick(h, h.players...)
	switch n := h.rng.IntN(100); {
	case n < 66:
		h.guestEdit(p)
	case n < 75:
		h.hostEdit()
	case n < 80:
		fork, err := p.Fork(harness.Context(h.t))
		must(h.t, err)
		h.t.Cleanup(func() { must(h.t, fork.Close()) })
		h.add(p, fork, p.family, "fork")
	case n < 84:
		h.exportAndImport(p)
	case n < 85:
		h.note("%s: reset", p.name)
		must(h.t, p.Reset(harness.Context(h.t)))
		clear(p.destroyed)
	default:
		h.apply(p)
	}
}

func (h *history) add(from *player, sb *bvisor.Sandbox, family int, how string) {
	p := &player{sb, fmt.Sprint(how, len(h.log)), family, maps.Clone(from.seen), maps.Clone(from.destroyed)}
	h.note("%s: makes %s", from.name, p.name)
	if h.players = append(h.players, p); len(h.players) > 3 || how == "import" && h.rng.IntN(2) == 0 {
		h.note("%s: close", from.name)
		must(h.t, from.Close())
		h.players = slices.DeleteFunc(h.players, func(other *player) bool { return other == from })
	}
}

func (h *history) guestEdit(p *player) {
	before := h.view(p)
	old, fresh := h.paths(before, "/tmp")
	other, _ := h.paths(before)
	word, verb := h.word(), pick(h, "mv", "mv", "mv", "mv", "replace", "write", "append", "save", "rm", "mkdir", "symlink", "chmod", "ln", "cp-rm")
	info, err := p.Lstat(old)
	switch isFile := err == nil && info.Mode().IsRegular(); {
	case verb == "mv":
		err = p.Rename(old, fresh)
	case verb == "replace":
		fresh = other
		err = p.Rename(old, fresh)
	case verb == "write" && before[fresh] == "":
		err = p.WriteFile(fresh, []byte(word), 0o644)
	case verb == "append" && isFile && before[old] != "":
		err = p.WriteFile(old, []byte(before[old]+word), 0o644)
	case verb == "save" && isFile:
		err = errors.Join(p.WriteFile(old+"~", []byte(before[old]+word), 0o644), p.Rename(old+"~", old))
	case verb == "rm":
		err = p.RemoveAll(old)
	case verb == "mkdir":
		err = p.MkdirAll(fresh, 0o755)
	case verb == "symlink":
		err = p.Command(harness.Context(h.t), "ln", "-sT", word, fresh).Run()
	case verb == "chmod" && (isFile || before[old] == isDir):
		err = p.Command(harness.Context(h.t), "chmod", pick(h, "700", "750"), old).Run()
	case verb == "ln" && isFile:
		err = p.Command(harness.Context(h.t), "ln", "-T", old, fresh).Run()
	case verb == "cp-rm" && isFile && before[old] != "" && before[fresh] == "":
		if err = p.WriteFile(fresh, []byte(before[old]), 0o644); err == nil {
			err = p.Remove(old)
		}
		for _, w := range strings.Fields(before[old]) {
			h.copied[w], p.destroyed[w] = true, true
		}
	default:
		return
	}
	if err == nil {
		h.note("%s: %s %s %s %s", p.name, verb, old, fresh, word)
	}
	after := h.view(p)
	for _, w := range before.words() {
		p.destroyed[w] = p.destroyed[w] || after.count(w) < before.count(w)
		h.copied[w] = h.copied[w] || after.count(w) > 1 || before.count(w) > 1
	}
	for name := range before {
		p.seen[name] = true
	}
}

func (h *history) hostEdit() {
	l := h.host()
	old, fresh := h.paths(l)
	word, verb := h.word(), pick(h, "append", "append", "write", "write", "mkdir", "rm", "mv")
	info, err := os.Lstat(old)
	switch {
	case strings.HasSuffix(fresh, "/p/secret"):
		return
	case verb == "append" && err == nil && info.Mode().IsRegular():
		err = os.WriteFile(old, []byte(l[old]+word), 0o644)
	case verb == "write" && l[fresh] == "":
		err = os.WriteFile(fresh, []byte(word), 0o644)
	case verb == "mkdir":
		err = os.Mkdir(fresh, 0o755)
	case verb == "rm" && h.rng.IntN(2) == 0:
		h.hostRemoved, err = true, os.RemoveAll(old)
	case verb == "mv" && l[fresh] == "" && h.rng.IntN(2) == 0:
		h.hostRemoved, err = true, os.Rename(old, fresh)
	default:
		return
	}
	if err == nil {
		h.note("host: %s %s %s %s", verb, old, fresh, word)
	}
}

// fuse is a context that ends when it has been asked a number of times.
type fuse struct {
	context.Context
	cancel func()
	left   atomic.Int32
}

func (f *fuse) Err() error {
	if f.left.Add(-1) < 0 {
		f.cancel()
	}
	return f.Context.Err()
}

func (h *history) context() context.Context {
	if h.rng.IntN(4) > 0 {
		return harness.Context(h.t)
	}
	f := new(fuse)
	f.Context, f.cancel = context.WithCancel(harness.Context(h.t))
	f.left.Store(h.rng.Int32N(60))
	return f
}

func (h *history) checkFailure(err error) {
	h.note("  %v", err)
	var conflict *bvisor.ConflictError
	switch text := err.Error(); {
	case errors.As(err, &conflict), errors.Is(err, context.Canceled):
	case strings.Contains(text, "vanished from the host") && h.hostRemoved:
	case strings.Contains(text, "not a directory in the sandbox"), strings.Contains(text, "leads through a symlink"):
	default:
		h.t.Errorf("it failed: %v", err)
	}
}

// checkKept checks that each file of before is still there.
func (h *history) checkKept(who string, before, after listing) {
	for name, text := range before {
		if text != isDir && after[name] != text {
			h.t.Errorf("%s had %q in %s, and now has %q", who, text, name, after[name])
		}
	}
}

// work returns the files in which a sandbox differs from the host.
func (h *history) work(p *player, host listing) listing {
	l := h.view(p)
	maps.DeleteFunc(l, func(name, text string) bool {
		// overlayfs copies a file to link it or to change its mode, and goes on showing that if the host then deletes its own.
		onlyCopied := harness.Engine() == harness.Kernel && host[name] == "" && h.hostRemoved && h.hostHad[[2]string{name, text}]
		return host[name] == text || onlyCopied
	})
	return l
}

func (h *history) exportAndImport(p *player) {
	var archive bytes.Buffer
	if err := p.Export(h.context(), &archive); err != nil {
		h.note("%s: export", p.name)
		h.checkFailure(err)
		return
	}
	cfg := h.cfg
	cfg.Import = &archive
	work := h.work(p, h.host())
	h.add(p, harness.New(h.t, cfg), len(h.log)+1, "import")
	h.checkKept("the import", work, h.view(h.players[len(h.players)-1]))
}

func (h *history) apply(p *player) {
	options := bvisor.ApplyOptions{
		OnConflict: pick(h, bvisor.FailOnConflict, bvisor.SkipOnConflict, bvisor.SkipOnConflict, bvisor.OverwriteOnConflict),
		Exclude:    pick(h, nil, []string{"*.o"}), AllowHooks: h.rng.IntN(4) == 0,
	}
	before, seen := h.host(), h.view(p)
	some, _ := h.paths(seen)
	another, _ := h.paths(before)
	options.Dirs = pick(h, []string{h.cfg.Dir}, []string{h.cfg.Dir}, []string{h.top}, []string{some}, []string{some, another})
	work := map[*player]listing{}
	for _, other := range h.players {
		if other.family == p.family {
			work[other] = h.work(other, before)
		} else {
			h.hostRemoved = true
		}
	}
	h.note("%s: apply %v %s %v hooks=%v", p.name, options.Dirs, options.OnConflict, options.Exclude, options.AllowHooks)
	result, err := p.Apply(h.context(), options)
	after := h.host()
	h.checkKept(p.name, seen, h.view(p))
	for other, l := range work {
		h.checkKept(other.name, l, h.view(other))
	}
	if err != nil {
		if h.checkFailure(err); !maps.Equal(before, after) {
			h.t.Errorf("a failed Apply changed the host from %q to %q", before, after)
		}
		return
	}
	h.note("  applied %v, skipped %v", result.Applied, result.Skipped)
	h.checkReported(options, result, work[p], after)
	h.checkNothingDestroyed(p, options, seen, before, after)
	for _, c := range result.Applied {
		for _, w := range strings.Fields(after[c.Path]) {
			h.copied[w] = h.copied[w] || len(h.players) > 1
		}
	}
}

// checkReported checks that each file of the guests is on the host, or is accounted for.
func (h *history) checkReported(options bvisor.ApplyOptions, result *bvisor.ApplyResult, work, host listing) {
	for name, text := range work {
		within := slices.ContainsFunc(options.Dirs, func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") })
		switch {
		case text == isDir, host[name] == text:
		case h.hostHad[[2]string{name, text}] && h.copied[strings.Fields(text)[0]]: // the guests only linked it, and the host has moved on
		case slices.ContainsFunc(result.Skipped, func(s bvisor.SkippedChange) bool { return s.Change.Path == name }):
		case within && options.Exclude != nil && strings.Contains(name, ".o"):
		case !within && (result.Outside > 0 || strings.HasPrefix(name, "/tmp/")):
		default:
			h.t.Errorf("%q in %s is neither written nor reported", text, name)
		}
	}
}

// checkNothingDestroyed checks that the host has lost only what the guests threw away.
func (h *history) checkNothingDestroyed(p *player, options bvisor.ApplyOptions, seen, before, after listing) {
	for name, text := range before {
		overwrites := options.OnConflict == bvisor.OverwriteOnConflict
		if _, stays := after[name]; !stays && overwrites && !p.seen[name] && text != isDir && !p.destroyed[strings.Fields(text)[0]] {
			h.t.Errorf("%s is deleted, though the guests never saw it", name)
		}
		for _, w := range strings.Fields(text) {
			// To copy a file and then change one of the two is an edit, and no move.
			editedCopy := h.copied[w] && (after[name] != "" || !slices.Contains(slices.Collect(maps.Values(seen)), text))
			switch {
			case w == isDir, after.count(w) > 0:
			case seen.count(w) > 0 && !editedCopy:
				h.t.Errorf("the guests kept %s, and the host has lost its only copy, in %s", w, name)
			case !p.destroyed[w] && !overwrites:
				h.t.Errorf("the host's %s in %s is overwritten", w, name)
			}
		}
	}
}
