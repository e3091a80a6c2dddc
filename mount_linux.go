package bvisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/vfs/host"
	fileview "github.com/bvisor/bvisor/vfs/view"
)

var mountModes = map[MountMode]fileview.Mode{MountCopyOnWrite: fileview.CopyOnWrite, MountReadOnly: fileview.ReadOnly, MountShared: fileview.Shared}

// choosePlaces makes Root and Mounts absolute, and gives them to the policy.
func (c *Config) choosePlaces(p *fileview.Policy, home string) (err error) {
	if c.Root != "" {
		if c.Root, err = hostPath(c.Root, home); err != nil {
			return fmt.Errorf("cannot use the root: %w", err)
		}
		if host.RealPath(c.Root) == "/" {
			c.Root = ""
		}
	}
	p.Root, c.Mounts = c.Root, slices.Clone(c.Mounts)
	for i, m := range c.Mounts {
		mode, known := mountModes[m.Mode]
		source, err := hostPath(m.Source, home)
		target := filepath.Clean(account.ExpandHome(m.Target, home))
		switch {
		case !known:
			err = fmt.Errorf("the mode is %q; use %q, %q, or none for copy-on-write", m.Mode, MountReadOnly, MountShared)
		case !filepath.IsAbs(target) || strings.ContainsRune(target, 0):
			err = errors.New("the target must be an absolute path, with no NUL byte")
		}
		if err != nil {
			return fmt.Errorf("cannot mount %q at %q: %w", m.Source, m.Target, err)
		}
		c.Mounts[i], p.Mounts = Mount{source, target, m.Mode}, append(p.Mounts, fileview.Mount{Source: source, Target: target, Mode: mode})
	}
	if c.Root != "" && !filepath.IsAbs(c.Dir) { // the caller's directory is not there
		c.Dir = filepath.Join(firstMountedDir(c.Mounts), c.Dir)
	}
	return nil
}

// firstMountedDir returns the target of the first mount of a directory, or else /.
func firstMountedDir(mounts []Mount) string {
	for _, m := range mounts {
		if info, err := os.Stat(m.Source); err == nil && info.IsDir() {
			return m.Target
		}
	}
	return "/"
}

func hostPath(name, home string) (string, error) {
	if name == "" || strings.ContainsRune(name, 0) {
		return "", errors.New("the host's path is empty or has a NUL byte")
	}
	return filepath.Abs(account.ExpandHome(name, home))
}

// mountedDir returns the path at which guests can change dir, if that is a host directory which a mount shows.
func mountedDir(dir string, mounts []fileview.Mount) string {
	if len(mounts) == 0 || slices.ContainsFunc(mounts, func(m fileview.Mount) bool { return host.Within(dir, m.Target) }) {
		return dir
	}
	mounts = slices.Clone(mounts)
	for i := range mounts {
		mounts[i].Source = host.RealPath(mounts[i].Source)
	}
	real := host.RealPath(dir)
	if mounted := fileview.Mounted(mounts, real); mounted != real {
		return mounted
	}
	return dir
}

// sharesPaths reports whether guests can change any of the host's files.
func (c *Config) sharesPaths() bool {
	return len(c.Share) > 0 || slices.ContainsFunc(c.Mounts, func(m Mount) bool { return m.Mode == MountShared })
}

// realDir returns the working directory, with no symlinks in it.
func (s *Sandbox) realDir() string { return s.tree.Places.RealPath(s.dir) }
