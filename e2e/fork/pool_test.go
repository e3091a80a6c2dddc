package fork

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/internal/hostproc"
)

func newPool(t *testing.T, cfg bvisor.Config, options bvisor.PoolOptions) *bvisor.Pool {
	t.Helper()
	pool, err := bvisor.NewPool(harness.Context(t), harness.WithEngine(cfg), options)
	must(t, err)
	t.Cleanup(func() { must(t, pool.Close()) })
	return pool
}

func get(t *testing.T, pool *bvisor.Pool) *bvisor.Sandbox {
	t.Helper()
	sb, err := pool.Get(harness.Context(t))
	must(t, err)
	t.Cleanup(func() { must(t, sb.Close()) })
	return sb
}

// inits lists this process's children. The tests that use it are not parallel, so those are their own sandboxes'.
func inits() (pids []int) {
	self := hostproc.Of(os.Getpid())
	for _, tid := range self.Threads() {
		pids = append(pids, self.Thread(tid).Children()...)
	}
	return pids
}

func TestPoolHandsOutEachOnceAndLeavesNothing(t *testing.T) {
	stores := harness.StoreDir(t)
	var mutex sync.Mutex
	execs := 0
	cfg := bvisor.Config{Dir: harness.Fixture(t, "echo secret >hidden"), StoreDir: stores, Hide: []string{"hidden"}}
	cfg.Network.Ports = []string{"0:80"}
	cfg.Hooks.Exec = func(context.Context, bvisor.ExecRequest) error {
		mutex.Lock()
		defer mutex.Unlock()
		execs++
		return nil
	}
	t.Setenv("TZ", "then")
	pool := newPool(t, cfg, bvisor.PoolOptions{Size: 3})
	if pool.Ready() != 3 || len(inits()) != 3 {
		t.Fatalf("%d are ready, in the processes %v", pool.Ready(), inits())
	}
	cfg.Hide[0] = "other"
	t.Setenv("TZ", "now")

	all := make([]*bvisor.Sandbox, 8)
	var burst sync.WaitGroup
	for i := range all {
		burst.Go(func() { all[i], _ = pool.Get(t.Context()) })
	}
	burst.Wait()
	harness.Eventually(t, "the refill", func() bool { return pool.Ready() == 3 })
	must(t, pool.Close())
	if _, err := pool.Get(t.Context()); !errors.Is(err, bvisor.ErrPoolClosed) || len(inits()) != len(all) {
		t.Errorf("after Close, Get gave %v, and the processes are %v", err, inits())
	}
	distinct := map[string]bool{}
	for _, sb := range all {
		expect(t, sb, "echo $TZ *; : >used", "then *\n")
		distinct[sb.ID()], distinct[sb.Ports()[0].Host.String()] = true, true
	}
	for _, sb := range all {
		must(t, sb.Close())
	}
	if left := harness.Native(t, stores, "ls -A"); len(distinct) != 2*len(all) || execs != len(all) || left != "" || len(inits()) > 0 {
		t.Errorf("ids and ports: %v; execs: %d; left: %q and %v", distinct, execs, left, inits())
	}
}

func TestPoolStartsLifetimesAtGet(t *testing.T) {
	harness.InOneSetting(t)
	const lifetime = 2 * time.Second
	out := harness.Dir(t)
	cfg := bvisor.Config{Dir: harness.Dir(t), Lifetime: lifetime, ExportOnExpiry: out + "/work.tar"}
	fresh, parent := newPool(t, cfg, bvisor.PoolOptions{Size: 1}), harness.New(t, bvisor.Config{Dir: cfg.Dir, Lifetime: lifetime, ExportOnExpiry: out + "/parent.tar"})
	forks, err := parent.Pool(t.Context(), bvisor.PoolOptions{Size: 1})
	must(t, err)
	defer func() { must(t, forks.Close()) }()
	waiting := inits()
	<-parent.Done()
	if still := slices.DeleteFunc(inits(), func(pid int) bool { return !slices.Contains(waiting, pid) }); len(still) != 3 {
		t.Errorf("of the processes %v, only %v have outlasted a lifetime", waiting, still)
	}
	began := time.Now()
	first, second := get(t, fresh), get(t, forks)
	for _, sb := range []*bvisor.Sandbox{first, second, fork(t, first)} {
		must(t, sb.WriteFile("kept", nil, 0o644))
		defer func() {
			if harness.Eventually(t, "the end", sb.Closed); time.Since(began) < lifetime || !errors.Is(sb.Err(), bvisor.ErrExpired) {
				t.Errorf("it ended after %v with %v", time.Since(began), sb.Err())
			}
		}()
	}
	harness.Eventually(t, "an archive of each", func() bool {
		names, _ := filepath.Glob(out + "/*.tar")
		return strings.ReplaceAll(fmt.Sprint(names), out+"/", "") == "[parent.fork1.tar parent.tar work.fork1.tar work.fork2.tar]"
	})
}

func TestPoolOfForksOutlastsItsParentAndItsTemplate(t *testing.T) {
	dir := harness.Fixture(t, hostFiles)
	parent := harness.New(t, bvisor.Config{Dir: dir})
	harness.Bash(t, parent, "echo prepared >new")
	var archive bytes.Buffer
	must(t, parent.Export(t.Context(), &archive))
	before := inits()
	pool, err := parent.Pool(t.Context(), bvisor.PoolOptions{Size: 2})
	must(t, err)
	defer func() { must(t, pool.Close()) }()
	harness.Bash(t, parent, "echo later >new")
	must(t, parent.Close())

	// The template is among them.
	for _, pid := range slices.DeleteFunc(inits(), func(pid int) bool { return slices.Contains(before, pid) }) {
		must(t, syscall.Kill(pid, syscall.SIGKILL))
		harness.Eventually(t, "a replacement for "+strconv.Itoa(pid), func() bool {
			now := inits()
			return !slices.Contains(now, pid) && len(now) == 3 && pool.Ready() == 2
		})
	}
	imported := newPool(t, bvisor.Config{Dir: dir, Import: &archive}, bvisor.PoolOptions{Size: 1})
	for range 3 {
		expect(t, get(t, pool), "cat new; rm new", "prepared\n")
		expect(t, get(t, imported), "cat new; rm new", "prepared\n")
	}
}

func TestPoolFollowsTheHost(t *testing.T) {
	dir, home := harness.Dir(t), harness.Dir(t)
	cfg := bvisor.Config{Dir: dir, Environ: []string{"HOME=" + home}, Hide: []string{"key", harness.ByEngine("**/*.pem", "sub/a.pem"), "link"}}
	patient := newPool(t, cfg, bvisor.PoolOptions{Size: 1})
	old := inits()
	eager := newPool(t, cfg, bvisor.PoolOptions{Size: 1, MaxIdle: 100 * time.Millisecond})
	harness.Native(t, dir, "mkdir sub "+home+"/.ssh; touch key sub/a.pem plain target "+home+"/.ssh/id; ln -s target link")
	const look = "ls -A ~; find . -type f | sort"
	expect(t, get(t, patient), look+" | grep -v target", "./plain\n")
	must(t, patient.Close())

	// Where a symlink leads is worked out at the start, so this takes a newer sandbox.
	old = append(old, inits()...)
	harness.Eventually(t, "a replacement", func() bool {
		return slices.ContainsFunc(inits(), func(pid int) bool { return !slices.Contains(old, pid) })
	})
	expect(t, get(t, eager), look, "./plain\n")
}

func TestPoolErrors(t *testing.T) {
	one := bvisor.PoolOptions{Size: 1}
	for want, c := range map[string]struct {
		bvisor.Config
		bvisor.PoolOptions
	}{
		"from 1 to 1024":           {},
		"at least 100ms":           {PoolOptions: bvisor.PoolOptions{Size: 1, MaxIdle: -1}},
		"cannot share an id":       {bvisor.Config{ID: "a"}, one},
		`host port of "8080:80"`:   {bvisor.Config{Network: bvisor.Network{Ports: []string{"0:81,8080:80"}}}, one},
		"the lifetime is negative": {bvisor.Config{Lifetime: -1}, one},
		"cannot import":            {bvisor.Config{Import: strings.NewReader("junk")}, one},
		"the working directory":    {bvisor.Config{Dir: "/no/such"}, one},
	} {
		if _, err := bvisor.NewPool(t.Context(), harness.WithEngine(c.Config), c.PoolOptions); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if left := inits(); len(left) > 0 {
		t.Errorf("the processes %v are left", left)
	}

	needed := harness.Dir(t) + "/needed"
	must(t, os.Mkdir(needed, 0o755))
	pool := newPool(t, bvisor.Config{Expose: []string{needed}}, one)
	must(t, os.Remove(needed))
	get(t, pool)
	if _, err := pool.Get(t.Context()); err == nil || !strings.Contains(err.Error(), "cannot expose") {
		t.Errorf("while no sandbox can start, Get gave %v", err)
	}
	must(t, os.Mkdir(needed, 0o755))
	harness.Eventually(t, "the pool to recover", func() bool { return pool.Ready() == 1 })
}

func TestGuestsCannotRedirectTheRulesOfAPool(t *testing.T) {
	dir, decoy := harness.Dir(t), harness.Fixture(t, "echo host >file")
	harness.Native(t, dir, "mkdir real; ln -s real out")
	cfg := bvisor.Config{Dir: dir, Share: []string{dir, "out"}}
	if harness.KernelRefuses(t, cfg, "could put a symlink") {
		return
	}
	pool := newPool(t, cfg, bvisor.PoolOptions{Size: 1})
	expect(t, get(t, pool), "rm out; { ! ln -s "+decoy+" out; } 2>&1 | grep -o 'Permission denied'", "Permission denied\n")
	harness.Native(t, dir, "ln -s "+decoy+" out")
	for range 2 { // the second was started after that
		harness.Bash(t, get(t, pool), "echo guest >"+decoy+"/file")
	}
}
