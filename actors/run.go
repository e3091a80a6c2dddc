package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/kernel"
)

// ErrNotFound means that no directory of PATH has the program.
var ErrNotFound = errors.New("no such program")

// Spec describes a command.
type Spec struct {
	Program    string
	SearchPath string // for a Program with no slash
	Args, Env  []string
	Dir        string     // absolute
	User       *cred.Cred // nil for the sandbox's
	Stdio      [3]int     // stay the caller's
	Terminal   int        // which of Stdio is the controlling terminal, or -1
	Timeout    time.Duration
	// Deadline, if set, is when the caller will kill the command with context.DeadlineExceeded.
	Deadline time.Time
}

// Run starts a command, and returns once its program is running. A bad Dir is a *fs.PathError.
// ctx bounds only the start.
func (s *Sandbox) Run(ctx context.Context, spec *Spec) (*Command, error) {
	c := &Command{started: make(chan struct{}), done: make(chan struct{})}
	var failure error
	s.gate.RLock()
	err := s.do(&s.root.node, func() { failure = s.launch(c, spec) })
	s.gate.RUnlock()
	if err != nil {
		return nil, err
	}
	if failure != nil {
		return nil, cmp.Or(s.Err(), failure) // init may have removed the store from under the search
	}
	defer context.AfterFunc(ctx, func() { c.Kill(ctx.Err()) })()
	<-c.started
	return c, c.startErr
}

func (s *Sandbox) launch(c *Command, spec *Spec) error {
	if c.user = spec.User; c.user != nil && s.env.Layers.Mounts && !s.env.Layers.RealIDs {
		return fmt.Errorf("%w: a command cannot have a user of its own, since %s; use the portable engine, or auto", ErrEngine, s.vfs.mounts.WhyFixedIDs())
	}
	var program string
	user := cmp.Or(spec.User, s.options.Cred)
	err := s.vfs.beforeCommand(user, func(files vfs.Files) (err error) {
		if c.dir, err = findDir(files, spec.Dir); err == nil {
			program, err = findProgram(files, c.dir, spec)
		}
		return err
	})
	if err != nil {
		return err
	}
	c.began = time.Now()
	s.spawn(&c.node, &s.root.node, KindCommand, c)
	s.commands[c.serial] = c
	s.log.Debug().Str("actor", c.id).Strs("args", spec.Args).Msg("command starting")
	var timeout time.Duration
	if timeout, c.timeoutCause = spec.timeout(); timeout > 0 {
		c.timer = s.watchDeadline(c, timeout)
	}
	request := &wire.Spawn{
		Command: c.serial, Path: program, Args: spec.Args, Env: spec.Env, Terminal: spec.Terminal,
		FileLimit: s.init.NewFileLimit(), Timeout: int(timeout),
	}
	if s.env.Layers.Mounts {
		c.dir, request.Dir = nil, spec.Dir
		request.SwitchUser, request.UID, request.GID, request.Groups = spec.User != nil, user.UID, user.GID, user.Groups
		for _, fd := range spec.Stdio {
			kernel.Give(fd, user)
		}
	}
	if err := s.init.Send(request, spec.Stdio[:]...); err != nil {
		c.tell(spawnFailed{cause: errors.Join(s.Err(), err)})
	}
	return nil
}

func findDir(files vfs.Files, name string) (vfs.Node, error) {
	dir, errno := files.Lookup(vfs.Path{Name: name, Follow: true})
	if errno == 0 && !dir.IsDir() {
		errno = unix.ENOTDIR
	}
	if errno == 0 {
		errno = files.Access(dir, unix.X_OK)
	}
	if errno != 0 {
		return nil, &fs.PathError{Op: "chdir", Path: name, Err: errno}
	}
	return dir, nil
}

// findProgram searches as execvp does, in the sandbox's filesystem.
func findProgram(files vfs.Files, dir vfs.Node, spec *Spec) (string, error) {
	if strings.Contains(spec.Program, "/") {
		return spec.Program, nil
	}
	failure := ErrNotFound
	for _, entry := range filepath.SplitList(spec.SearchPath) {
		if entry == "" {
			entry = "."
		}
		name := entry + "/" + spec.Program
		n, errno := files.Lookup(vfs.Path{From: dir, Name: name, Follow: true})
		if errno != 0 || n.IsDir() {
			continue
		}
		if files.Access(n, unix.X_OK) == 0 {
			return name, nil
		}
		failure = unix.EACCES
	}
	return "", failure
}

// quietPause is how often WithoutGuests looks whether the last guest has gone.
const quietPause = 500 * time.Microsecond

// WithoutGuests kills every guest, waits until none is left, and calls f. No command starts until
// f has returned.
func (s *Sandbox) WithoutGuests(ctx context.Context, f func() error) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	if err := s.Expiring(); err != nil {
		return err
	}
	return s.withoutGuests(ctx, ErrKilled, f)
}

// withoutGuests is for a caller that holds the gate.
func (s *Sandbox) withoutGuests(ctx context.Context, cause error, f func() error) error {
	for ctx.Err() == nil {
		left := 0
		err := s.do(&s.root.node, func() {
			left = len(s.commands)
			for _, c := range s.commands {
				c.stop(cause)
			}
		})
		switch {
		case err != nil:
			return err
		case left == 0:
			return f()
		}
		time.Sleep(quietPause)
	}
	return ctx.Err()
}
