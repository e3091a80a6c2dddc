package serve

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/bvisor/bvisor"
)

type failure struct {
	Code    string `json:"code"`
	Message text   `json:"message"`
	Errno   int    `json:"errno,omitempty"`
	Syscall string `json:"syscall,omitempty"`
	Path    text   `json:"path,omitempty"`
	Paths   []text `json:"paths,omitempty"`
}

// These limits keep an error small enough for a frame's header.
const (
	maxConflicts = 500
	maxMessage   = 4096
)

func describeError(err error) *failure {
	cut := func(s string) text { return text(s[:min(len(s), maxMessage)]) }
	f := &failure{Code: "invalid", Message: cut(err.Error())}
	errno, hasErrno := errors.AsType[syscall.Errno](err)
	start, isStart := errors.AsType[*bvisor.StartError](err)
	conflict, isConflict := errors.AsType[*bvisor.ConflictError](err)
	file, isFile := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, bvisor.ErrClosed), errors.Is(err, bvisor.ErrPoolClosed):
		f.Code = "closed"
	case errors.Is(err, bvisor.ErrSessionEnded):
		f.Code = "session_ended"
	case errors.Is(err, bvisor.ErrEngine):
		f.Code = "engine"
	case errors.Is(err, context.Canceled):
		f.Code = "canceled"
	case isConflict:
		f.Code, f.Paths = "conflict", convert(conflict.Paths[:min(len(conflict.Paths), maxConflicts)], cut)
	case isStart:
		f.Code, f.Path, f.Errno = "start", cut(start.Name), int(cmp.Or(errno, syscall.ENOENT))
		f.Syscall = "exec"
	case isFile:
		f.Code, f.Path, f.Errno = "os", cut(file.Path), int(cmp.Or(errno, syscall.EINVAL))
		if file.Op == "chdir" {
			f.Syscall = file.Op
		}
	case hasErrno:
		f.Code, f.Errno = "os", int(errno)
		if link, ok := errors.AsType[*os.LinkError](err); ok {
			f.Path = cut(link.Old)
		}
	}
	return f
}
