// Package plan works out what the kernel engine must mount, so that the guests see just what a view allows.
//
// A plan is a tree of the paths at which the guests see something other than the host's own object. It is
// written to a tmpfs as the mask, which each overlay has above the host's directory. Where a directory is
// closed, nothing of the host's shows through it, and each entry that is to be seen is put there.
package plan

import (
	"errors"
	"fmt"
	"strings"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// Mount says what is mounted on a node.
type Mount uint8

// The kinds of mount.
const (
	None     Mount = iota
	Overlay        // the mask, over the host's directory unless the node is Closed
	Shared         // the host's object itself
	ReadOnly       // the same, for what cannot be copied or laid over
	Device         // the host's device
	Frozen         // the mask alone, read-only
	Proc
	Terminals
)

// Node is an object of the mask. One with no mode is a whiteout.
type Node struct {
	Path string
	cred.Attributes
	Atime, Mtime host.Time
	// Source is the version of the host object that it stands for, if any.
	Source  host.Version
	Xattrs  map[string]string
	Content []byte // of a file that the sandbox provides, or the target of a symlink
	// Copied marks a file whose bytes are the host's.
	Copied bool
	// Builtin marks a part of every sandbox, which is no change.
	Builtin bool

	// Closed marks a directory through which the host's does not show. Redirected marks one inside that,
	// through which it shows again.
	Closed, Redirected bool
	Mount              Mount
	// Host is the host's path of what is mounted, and ReadOnly is set in a read-only mount of the view's.
	Host     string
	ReadOnly bool
	// Layer numbers an Overlay. The root's is zero.
	Layer int
	// Bare marks an Overlay with nothing beneath it, which is mounted as its upper layer alone.
	Bare     bool
	Children map[string]*Node
}

// Plan is the tree, at one moment.
type Plan struct {
	Root *Node
	// Mounts has the nodes that are mounted on, each after those above it.
	Mounts []*Node
	// FIFOs are the host's, in shared paths. Each is covered by one of the sandbox's own.
	FIFOs []string
	// Compromise, if set, says what a program could find different from the host's own tree.
	Compromise string

	// consulted has the version of each host object that the plan depends on.
	consulted versions
}

// Outdated reports whether the host has changed in a way that may call for another plan.
func (p *Plan) Outdated() bool { return p.consulted.outdated() }

// Find returns the node of a clean absolute path, or nil.
func (p *Plan) Find(path string) *Node {
	n := p.Root
	for part := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if n = n.Children[part]; n == nil {
			break
		}
	}
	return n
}

// MountOf returns the mount that a clean absolute path is on.
func (p *Plan) MountOf(path string) (found *Node) {
	for _, m := range p.Mounts {
		if host.Within(path, m.Path) {
			found = m
		}
	}
	return found
}

// HasMountAt reports whether anything is mounted at or below a path.
func (p *Plan) HasMountAt(path string) bool {
	for _, m := range p.Mounts {
		if host.Within(m.Path, path) {
			return true
		}
	}
	return false
}

// ErrUnfit is wrapped by the errors that say why a view, or the host, does not suit mounts.
var ErrUnfit = errors.New("the kernel engine cannot be used")

// UnfitError is such an error.
type UnfitError struct{ Cause error }

func (e *UnfitError) Error() string { return ErrUnfit.Error() + ": " + e.Reason() }

// Reason returns the part of the message that says why.
func (e *UnfitError) Reason() string { return e.Cause.Error() }

func (e *UnfitError) Unwrap() []error { return []error{ErrUnfit, e.Cause} }

// Unfit returns an UnfitError whose cause is made as by fmt.Errorf.
func Unfit(format string, args ...any) error { return &UnfitError{fmt.Errorf(format, args...)} }
