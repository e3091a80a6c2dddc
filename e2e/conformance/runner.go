package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// A runner compares files' native and sandboxed results.
type runner struct {
	bvisor, gvisor, python string
	saved, scratch         string
	settings               []string
	engines                setting.Engines
	only                   *regexp.Regexp
	timeout                time.Duration
	jobs                   int
}

// setUp checks the settings, and copies the command to where each of them can run it.
func (r *runner) setUp() error {
	for _, name := range r.settings {
		if err := setting.Check(name, r.scratch); err != nil {
			return fmt.Errorf("setting %s: %w", name, err)
		}
	}
	binary, err := os.ReadFile(r.bvisor)
	if err != nil {
		return fmt.Errorf("%w; \"make build\" makes it", err)
	}
	r.bvisor = filepath.Join(r.scratch, "bvisor")
	return os.WriteFile(r.bvisor, binary, 0o755)
}

// natively stands in the place of an engine, for the side that has no sandbox.
const natively = ""

func (r *runner) side(setting, engine string) side {
	sandboxed := engine != natively
	return side{scratch: r.scratch, timeout: r.timeout, command: func(own, dir string, argv []string) *exec.Cmd {
		// Below a shell, the program leads no session or process group on either side.
		argv = append([]string{"/bin/sh", "-c", `"$@"; exit`, "sh"}, argv...)
		if sandboxed {
			// From /, the sandbox's /tmp is its own, as it usually is.
			argv = append([]string{r.bvisor, "--engine", engine, "--inherit-env", "--cwd", "/", "--", "env", "-C", dir}, argv...)
		}
		return isolated(setting, own, dir, sandboxed, argv)
	}}
}

// compareAll gives each comparison to done, one at a time. A file that cannot be run stops no other.
func (r *runner) compareAll(ctx context.Context, files []file, done func(*comparison)) (failures error) {
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
	)
	finish := func(f file, c *comparison, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			done(c)
		} else if ctx.Err() == nil {
			failures = errors.Join(failures, fmt.Errorf("%s is not in the score: %w", f.id(), err))
		}
	}
	slots := make(chan struct{}, r.jobs)
	for _, f := range files {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		workers.Go(func() {
			defer func() { <-slots }()
			p, err := r.prepare(f.group.suite, f.name)
			if err != nil {
				finish(f, nil, err)
				return
			}
			for _, name := range r.settings {
				r.compare(ctx, f, p, name, func(c *comparison, err error) { finish(f, c, err) })
			}
		})
	}
	workers.Wait()
	return errors.Join(failures, ctx.Err())
}

// compare runs a file natively, and then under each engine.
func (r *runner) compare(ctx context.Context, f file, p *program, setting string, finish func(*comparison, error)) {
	native, err := r.native(ctx, f, p, setting)
	if err != nil {
		finish(nil, err)
		return
	}
	passing := slices.DeleteFunc(slices.Sorted(maps.Keys(native)), func(name string) bool { return native[name].Status != passed })
	for _, engine := range r.engines.In(setting) {
		inside, err := r.side(setting, engine).run(ctx, p, passing)
		finish(&comparison{f, setting, engine, native, inside}, err)
	}
}

// native returns the native outcomes of the chosen cases, from an earlier run if that was saved.
func (r *runner) native(ctx context.Context, f file, p *program, setting string) (results map[string]outcome, err error) {
	unwanted := func(name string) bool { return !r.only.MatchString(name) }
	var path string
	if r.saved != "" {
		stamp, err := fingerprint(append([]string{"/proc/version"}, p.contents...))
		if err != nil {
			return nil, err
		}
		path = filepath.Join(r.saved, fmt.Sprintf("%s-%s-%s.json", strings.ReplaceAll(f.id(), "/", "-"), setting, stamp))
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &results) == nil {
			maps.DeleteFunc(results, func(name string, _ outcome) bool { return unwanted(name) })
			return results, nil
		}
	}
	s := r.side(setting, natively)
	all, err := s.list(ctx, p)
	if err != nil {
		return nil, err
	}
	results, err = s.run(ctx, p, slices.DeleteFunc(slices.Clone(all), unwanted))
	if err != nil || path == "" || len(results) < len(all) {
		return results, err
	}
	data, err := json.MarshalIndent(results, "", "\t")
	if err != nil {
		return nil, err
	}
	return results, errors.Join(os.MkdirAll(r.saved, 0o755), os.WriteFile(path, data, 0o644))
}

func fingerprint(paths []string) (string, error) {
	hash := sha256.New()
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil)), nil
}
