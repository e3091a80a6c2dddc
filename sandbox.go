package bvisor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/vfs"
)

// ErrClosed is, or is wrapped by, the error from using a sandbox that has ended. If it ended by
// itself, the error also says why.
var ErrClosed = actors.ErrClosed

// Sandbox is a private view of the machine, in which commands run. Its files and background
// processes last from one command to the next. It is safe for concurrent use.
type Sandbox struct {
	tree *actors.Sandbox
	settings
	resets  atomic.Uint64
	writers atomic.Int32 // Files that are open for writing
	// drains are the goroutines that discard what background processes write.
	drains drainGroup
}

// settings are what a fork inherits.
type settings struct {
	dir, home string
	env       []string
	timeout   time.Duration
	maxOutput int
}

// New starts a sandbox, which lasts until Close. ctx bounds only the start.
func New(ctx context.Context, config Config) (*Sandbox, error) { return start(ctx, config, nil) }

// start is New, with the native calls that faults are to be put in the way of.
func start(ctx context.Context, config Config, watched []string) (*Sandbox, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	id, err := chooseIdentity(config.User)
	if err != nil {
		return nil, err
	}
	options.Cred, options.Watched = id.cred, watched
	if id.account != nil {
		options.Policy.Homes = append(options.Policy.Homes, id.account.HomeDir)
	}
	s := &Sandbox{settings: settings{dir: config.Dir, home: config.home(), timeout: config.Timeout, maxOutput: config.MaxOutput}}
	if s.env, err = baseEnvironment(&config, id); err != nil {
		return nil, err
	}
	if s.tree, err = actors.Start(ctx, options); err != nil {
		return nil, err
	}
	if err = s.importChanges(ctx, config.Import); err == nil {
		err = s.checkDir()
	}
	if err != nil {
		_ = s.Close() // the first error is the one that helps
		return nil, err
	}
	return s, nil
}

// checkDir refuses a Config.Dir in which no command could start.
func (s *Sandbox) checkDir() error {
	if info, err := os.Stat(s.dir); err == nil && info.IsDir() {
		return nil
	}
	err := s.at("chdir", s.dir, func(files *vfs.FS, p vfs.Path) unix.Errno {
		p.Name += "/"
		_, errno := files.Lookup(p)
		return errno
	})
	if err != nil {
		return fmt.Errorf("cannot start in the working directory: %w", err)
	}
	return nil
}

// Close kills every guest and discards the sandbox's files. It takes a bounded time, and may be
// called again. Its error, a go-multierror, holds whatever went wrong, including a failure that
// had already ended the sandbox.
func (s *Sandbox) Close() error {
	err := s.tree.Close()
	s.drains.close()
	return err
}

// Bash runs a script with bash, or with sh where there is no bash, and returns what it did.
//
// A command that fails, times out or reaches a limit is data, not an error. If ctx ends, all that
// the script started is killed, and Bash returns the result so far along with ctx's error. The same
// goes if the sandbox ends. Processes left in the background live on; their later output is discarded.
func (s *Sandbox) Bash(ctx context.Context, script string) (*Result, error) {
	cmd := s.Shell(ctx, script)
	_, err := cmd.Output()
	if cmd.Result == nil {
		return nil, err
	}
	return cmd.Result, cmd.interruption
}

// Shell prepares the command that Bash runs, for when its streams or settings are wanted.
func (s *Sandbox) Shell(ctx context.Context, script string) *Cmd {
	return s.Command(ctx, hostShell(), scriptArguments(script)...)
}

var hostShell = sync.OnceValue(func() string {
	for _, name := range []string{"/bin/bash", "bash"} {
		if found, err := exec.LookPath(name); err == nil {
			return found
		}
	}
	return "/bin/sh"
})

// maxArgument is the longest argument that Linux passes to a program.
const maxArgument = 128<<10 - 1

// scriptArguments returns a shell's arguments. A script too long for one goes in pieces.
func scriptArguments(script string) []string {
	if len(script) <= maxArgument {
		return []string{"-c", script}
	}
	args := []string{"-c", `eval "set --; $(printf %s "$@")"`, "bash"}
	for ; len(script) > maxArgument; script = script[maxArgument:] {
		args = append(args, script[:maxArgument])
	}
	return append(args, script)
}

// capture keeps the start of a stream.
type capture struct {
	mutex     sync.Mutex
	limit     int
	data      []byte
	truncated bool
}

func (c *capture) Write(p []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	keep := min(len(p), c.limit-len(c.data))
	c.data, c.truncated = append(c.data, p[:keep]...), c.truncated || keep < len(p)
	return len(p), nil
}

func (c *capture) take() (data []byte, truncated bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.data, c.truncated
}
