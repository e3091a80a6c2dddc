package syscalls

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/portable"
)

const (
	// maxInterpreters is how many scripts Linux lets lead to one another.
	maxInterpreters = 5
	// maxArguments is more than fits in the 6 MiB that Linux allows at most.
	maxArguments = 6 << 20 / 9
	// busyPause is the wait before an exec that met ETXTBSY is tried again.
	busyPause = 3 * time.Millisecond
)

// launch is an exec being resolved. The kernel would look the program, its #! interpreter and
// its ELF loader up on the host, so each is found here, and the call redirected if they differ.
type launch struct {
	FileCall
	image  threads.Image // of the program that will run
	name   string        // of the program that the guest asked for
	prefix []string      // replaces argv[0], once there is an interpreter
	asIs   bool          // the kernel would find the same files so far
}

func execveat(c FileCall) Verdict {
	if c.busy {
		c.busy = false
		return c.Delay(busyPause)
	}
	flags := c.int(4)
	if flags&^(unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW) != 0 {
		return Errno(unix.EINVAL)
	}
	p, errno := c.path(0, 1, flags)
	if errno != 0 {
		return Errno(errno)
	}
	l := launch{FileCall: c, name: p.Name, asIs: true}
	if c.int(0) != unix.AT_FDCWD && !path.IsAbs(p.Name) {
		l.name = strings.TrimSuffix("/dev/fd/"+strconv.Itoa(c.int(0))+"/"+p.Name, "/")
	}
	plan, err := l.resolve(p)
	if err != nil {
		return outcome(err)
	}
	c.Mail.PlanExec(c.Thread, l.image)
	run := Verdict{kind: execute, plan: plan}
	if c.Vetoes.Exec == nil {
		return run
	}
	return c.vetExec(c.FS.LinkText(portable.NodeOf(l.image.Exe)), c.FS.LinkText(c.cwd()), l.prefix, run)
}

// load finds a program and reads what it starts with.
func (l *launch) load(p portable.Path) (portable.Node, portable.Program, format, error) {
	n, errno := l.FS.Lookup(p)
	if errno != 0 {
		return n, portable.Program{}, format{}, errno
	}
	program, err := l.FS.OpenProgram(n)
	if err != nil {
		return n, program, format{}, err
	}
	defer program.File.Close()
	f, errno := readFormat(program.File)
	return n, program, f, sys.Err(errno)
}

func (l *launch) named(name string) portable.Path {
	return portable.Path{From: l.cwd(), Name: name, Follow: true}
}

func (l *launch) closesOnExec(fd int) bool {
	info, _ := hostproc.Of(l.Tid).FDInfo(fd)
	return info.Flags()&unix.O_CLOEXEC != 0
}

func (l *launch) resolve(p portable.Path) (*wire.ExecPlan, error) {
	for range maxInterpreters + 1 {
		n, program, f, err := l.load(p)
		if err != nil {
			return nil, err
		}
		l.asIs = l.asIs && program.KernelFinds(p.Name)
		if f.interpreter == nil {
			return l.plan(n, p.Name, program, f.loader)
		}
		if l.prefix == nil {
			if l.name != p.Name && l.closesOnExec(l.int(0)) {
				return nil, unix.ENOENT // the interpreter could not open the script
			}
			l.prefix = []string{l.name}
		}
		l.prefix = slices.Concat(f.interpreter, l.prefix)
		p = l.named(f.interpreter[0])
	}
	return nil, unix.ELOOP
}

// plan says how to run an ELF program, which was found by name.
func (l *launch) plan(n portable.Node, name string, program portable.Program, loaderName string) (*wire.ExecPlan, error) {
	plan := new(wire.ExecPlan)
	st, errno := l.FS.Stat(n)
	if errno != 0 {
		return nil, errno
	}
	l.image.Exe, l.image.Cred = n.Keep(), l.Thread.Cred().AfterExec(cred.AttributesOf(&st))
	if shown := l.image.Cred.Auxiliary(); shown != l.Real.Auxiliary() {
		plan.Auxiliary = slices.Clone(shown[:])
	}
	viaLoader, takesArgv0 := false, false
	if loaderName != "" {
		loaderNode, loader, f, err := l.load(l.named(loaderName))
		if err == unix.ENOEXEC || err == nil && (f.interpreter != nil || f.loader != "") {
			err = unix.ELIBBAD
		}
		if err != nil {
			return nil, err
		}
		if viaLoader = !loader.KernelFinds(loaderName); viaLoader {
			program, l.asIs, takesArgv0 = loader, false, l.FS.TakesArgv0(loaderNode)
		} else {
			plan.Loader = loader.Path
		}
	}
	plan.Dev, plan.Ino, plan.CheckLoader = program.ID.Dev, program.ID.Ino, !program.OnHost
	if !l.asIs {
		if plan.Path, errno = l.FS.LaunchPath(program, path.Base(l.name)); errno != 0 {
			return nil, errno
		}
		if l.prefix != nil || viaLoader {
			if plan.Rest, errno = l.splitArguments(); errno != 0 {
				return nil, errno
			}
		}
		// Both glibc's and musl's loader can be run as a program.
		switch plan.Prefix = l.prefix; {
		case takesArgv0:
			plan.Prefix = slices.Concat([]string{loaderName, "--argv0", l.prefix[0], l.FS.LinkText(n)}, l.prefix[1:])
			l.image.Skip, l.image.Inserted = 2, plan.Prefix[3]
		case viaLoader: // the path becomes argv[0], so keep the name of any symlink
			if !path.IsAbs(name) {
				name = l.FS.LinkText(n)
			}
			plan.Prefix = slices.Concat([]string{loaderName, name}, l.prefix[1:])
			l.image.Skip = 1
		}
	}
	return plan, nil
}

// splitArguments returns the guest's argv without its first string, which becomes the prefix if
// there is none yet.
func (l *launch) splitArguments() ([]uint64, unix.Errno) {
	argv, errno := notif.Memory(l.Tid).Pointers(l.Args[2], maxArguments)
	if l.prefix == nil {
		if l.prefix = []string{""}; len(argv) > 0 {
			l.prefix[0], errno = l.text(argv[0], unix.PathMax)
		}
	}
	return argv[min(1, len(argv)):], errno
}
