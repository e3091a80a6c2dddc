package bvisor

import (
	"io"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/metric"
)

// Config configures a sandbox. The zero Config is safe, and runs most programs.
type Config struct {
	// ID names the sandbox, in up to 128 letters, digits, dots, hyphens and underscores. By default it is random.
	ID string

	// Dir is where commands and relative file names start; by default, the caller's working
	// directory. It is always visible, even under /tmp.
	Dir string
	// MakeDir makes Dir in the sandbox, with its parents, if it is missing at the start or after Reset.
	MakeDir bool
	// Env holds "NAME=value" entries for every command. They are added to the few variables that
	// are passed on from the caller's environment (PATH, HOME, the locale, and those that locate toolchains).
	Env []string
	// InheritEnv passes on the caller's whole environment, with any secrets in it.
	InheritEnv bool
	// Environ is taken for the caller's environment, in place of os.Environ(), unless it is nil.
	Environ []string

	// Timeout is how long each command may run. Zero is no limit.
	Timeout time.Duration
	// Lifetime is how long after New the sandbox closes itself. Zero is no limit.
	Lifetime time.Duration
	// ExportOnExpiry names a file on the host to which all changes are exported when Lifetime ends. If that
	// fails, Err and Close say so. A fork has a file of its own: work.tar gives work.fork1.tar and so on.
	ExportOnExpiry string
	// MaxOutput is how many bytes of each stream Bash and Cmd.Output keep. Zero is 16 MiB.
	MaxOutput int
	// KeepOutput is which part they keep of a longer stream. The default is KeepStart.
	KeepOutput Keep

	// Hide lists host paths that guests cannot see, besides the credentials that are always hidden.
	// Each may be a pattern, such as "**/.env". One that matches nothing is in Sandbox.Warnings.
	// Here and in Expose and Share, a relative path starts at Dir. In every path, ~ is the caller's home.
	Hide []string
	// Expose lists host paths that guests can see, although they would be hidden by default or by Strict.
	Expose []string
	// Share lists host paths in which guests' changes are real.
	Share []string
	// Strict hides everything but the system directories, Dir, Expose and Share.
	Strict bool
	// Mounts show host directories at other paths. Dir, and the names that the Sandbox takes and gives, are
	// the guests' paths. If Dir is in the source of a mount that is not read-only, commands start in the mount.
	Mounts []Mount
	// Root, if set, is a host directory that guests have as /, such as an exported container image. They see nothing
	// else of the host but Mounts. Dir is then by default the first mount, or else /, and User is one of the root's.
	Root string
	// Import, if set, is an archive from Sandbox.Export. The sandbox starts with its changes.
	Import io.Reader
	// ImportDir is where the changes under the archive's own working directory go. By default they go to
	// Dir if that looks like another checkout of the same tree, and otherwise stay at their paths.
	ImportDir string
	// User is who the guests run as: a name, a uid or "uid:gid". Any caller can choose any, root too. Whoever guests
	// then become, they can do no more to the host's files than both this user and the caller.
	User string

	// Engine chooses what serves the sandbox's files. The default is PortableEngine.
	Engine Engine
	// Without turns layers off, and Require makes New fail where they cannot be had. Otherwise
	// each is used wherever it works.
	Without, Require []Layer
	// StoreDir is the directory in which the sandbox keeps changed files. It must allow exec. The
	// default is /dev/shm if that has 4 GiB free, and otherwise the temporary directory.
	StoreDir string

	// Secrets are keys that guests can use in HTTP requests, but never see.
	Secrets []Secret

	Network Network
	Limits  Limits

	Hooks Hooks
	// Metrics, if set, gets counters of sandboxes, calls, denials and limits reached.
	Metrics metric.MeterProvider
	// Logger, if set, gets the sandbox's log. Nothing is logged anywhere else.
	Logger *zerolog.Logger
}

// Keep is the part of a command's output that is kept, when there is more than Config.MaxOutput.
type Keep string

// The parts.
const (
	KeepStart Keep = "start"
	KeepEnd   Keep = "end" // where a failure usually is
)

// A Warning is about a setting that is valid, but may not do what was meant.
type Warning struct {
	Message string
	// Absent is set for a plain path in Config.Hide at which the host has nothing yet, and for a variable
	// that is not passed on because it may hold credentials. Both are often meant.
	Absent bool
}

// Layer is a kernel feature that confines guests further. Interception contains them without any.
type Layer string

// The layers.
const (
	Landlock   Layer = "landlock"
	Namespaces Layer = "namespaces"
	Cgroups    Layer = "cgroups"
)
