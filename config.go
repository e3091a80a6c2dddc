package bvisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/metric"

	"github.com/bvisor/bvisor/actors"
)

// Config configures a sandbox. The zero Config is safe, and runs most programs.
type Config struct {
	// Dir is where commands and relative file names start; by default, the caller's working
	// directory. It is always visible, even under /tmp.
	Dir string
	// Env holds "NAME=value" entries for every command. They are added to the few variables that
	// are passed on from the caller's environment (PATH, HOME, the locale and the like).
	Env []string
	// InheritEnv passes on the caller's whole environment, with any secrets in it.
	InheritEnv bool
	// Environ is taken for the caller's environment, in place of os.Environ(), unless it is nil.
	Environ []string

	// Timeout is how long each command may run. Zero is no limit.
	Timeout time.Duration
	// Lifetime is how long after New the sandbox closes itself. Zero is no limit.
	Lifetime time.Duration
	// MaxOutput is how many bytes of each stream Bash and Cmd.Output keep. Zero is 16 MiB.
	MaxOutput int

	// Hide lists host paths that guests cannot see, besides the credentials that are always hidden.
	// Here and below, a relative path starts at Dir, and ~ is the caller's home.
	Hide []string
	// Expose lists host paths that guests can see, although they would be hidden by default or by Strict.
	Expose []string
	// Share lists host paths in which guests' changes are real.
	Share []string
	// Strict hides everything but the system directories, Dir, Expose and Share.
	Strict bool
	// Import, if set, is an archive from Sandbox.Export. The sandbox starts with its changes.
	Import io.Reader
	// User is who the guests run as: a name, a uid or "uid:gid". Only root can choose.
	User string

	// Without turns layers off, and Require makes New fail where they cannot be had. Otherwise
	// each is used wherever it works.
	Without, Require []Layer
	// StoreDir is the directory in which the sandbox keeps changed files. It must allow exec. The
	// default is /dev/shm if that has 4 GiB free, and otherwise the temporary directory.
	StoreDir string

	Network Network
	Limits  Limits

	Hooks Hooks
	// Metrics, if set, gets counters of sandboxes, calls, denials and limits reached.
	Metrics metric.MeterProvider
	// Logger, if set, gets the sandbox's log. Nothing is logged anywhere else.
	Logger *zerolog.Logger
}

// Layer is a kernel feature that confines guests further. Interception contains them without any.
type Layer string

// The layers.
const (
	Landlock   Layer = "landlock"
	Namespaces Layer = "namespaces"
	Cgroups    Layer = "cgroups"
)

const defaultMaxOutput = 16 << 20

// options checks the Config and fills in its defaults.
func (c *Config) options() (*actors.Options, error) {
	o := &actors.Options{StoreDir: c.StoreDir, Lifetime: c.Lifetime, Metrics: c.Metrics, Log: zerolog.Nop()}
	if c.Logger != nil {
		o.Log = *c.Logger
	}
	for _, step := range []func(*actors.Options) error{c.checkAmounts, c.chooseLayers, c.choosePaths, c.Network.apply, c.Limits.apply, c.Hooks.apply} {
		if err := step(o); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (c *Config) checkAmounts(*actors.Options) error {
	switch {
	case c.Timeout < 0:
		return fmt.Errorf("the timeout is negative (%v); use 0 for none", c.Timeout)
	case c.Lifetime < 0:
		return fmt.Errorf("the lifetime is negative (%v); use 0 for none", c.Lifetime)
	case c.MaxOutput < 0:
		return fmt.Errorf("MaxOutput is negative (%d); use 0 for the default", c.MaxOutput)
	case c.MaxOutput == 0:
		c.MaxOutput = defaultMaxOutput
	}
	return nil
}

func (c *Config) chooseLayers(o *actors.Options) error {
	uses := map[Layer]*actors.Use{Landlock: &o.Landlock, Namespaces: &o.Namespaces, Cgroups: &o.Cgroups}
	for i, layer := range slices.Concat(c.Without, c.Require) {
		use := uses[Layer(strings.ToLower(strings.TrimSpace(string(layer))))]
		switch {
		case use == nil:
			return fmt.Errorf("unknown layer %q; the layers are %s, %s and %s", layer, Landlock, Namespaces, Cgroups)
		case i < len(c.Without):
			*use = actors.Never
		case *use == actors.Never:
			return fmt.Errorf("the layer %q is both turned off and required; choose one", layer)
		default:
			*use = actors.Required
		}
	}
	return nil
}

func (c *Config) choosePaths(o *actors.Options) (err error) {
	if c.Environ == nil {
		c.Environ = os.Environ()
	}
	home := c.home()
	if c.Dir = expandHome(c.Dir, home); !filepath.IsAbs(c.Dir) {
		cwd, err := os.Getwd()
		if err != nil {
			return fmt.Errorf("cannot find the working directory: %w; name one to start in", err)
		}
		c.Dir = filepath.Join(cwd, c.Dir)
	}
	c.Dir = filepath.Clean(c.Dir)
	p := &o.Policy
	p.Dir, p.Strict, p.Homes = c.Dir, c.Strict, c.homes()
	for to, from := range map[*[]string][]string{&p.Hide: c.Hide, &p.Expose: c.Expose, &p.Share: c.Share} {
		for _, path := range from {
			if path == "" || strings.ContainsRune(path, 0) {
				return errors.New("a path to hide, expose or share is empty or has a NUL byte")
			}
			if path = expandHome(path, home); !filepath.IsAbs(path) {
				path = filepath.Join(c.Dir, path)
			}
			*to = append(*to, filepath.Clean(path))
		}
	}
	return nil
}

func expandHome(path, home string) string {
	if home != "" && (path == "~" || strings.HasPrefix(path, "~/")) {
		return home + path[1:]
	}
	return path
}
