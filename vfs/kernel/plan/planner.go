package plan

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

const (
	// MaxOverlays and maxNodes bound the time and the kernel memory that a start takes.
	MaxOverlays = 256
	maxNodes    = 20_000
	// maxFIFOScan bounds the search of a shared path.
	maxFIFOScan = 1 << 16
	// maxCopy is the size of the largest host file that is copied into a closed directory.
	maxCopy = 1 << 20
	// settleTime is longer than a tick of the clock that files' times come from.
	settleTime = 20 * time.Millisecond
)

// Options describes a sandbox.
type Options struct {
	View *view.View
	User *cred.Cred
	// Privileged says that the mounts are made outside any user namespace. Inside one, no overlay can have a
	// mount below its host directory, no directory can be redirected, and the whole mask belongs to the caller.
	Privileged bool
	// Provided is as in vfs.Options.
	Provided map[string][]byte
	// Workplaces are directories in which guests are likely to write. In a user namespace that takes a mask
	// of each directory above, since the kernel cannot copy up another user's.
	Workplaces []string
	// StoreParents are directories in which other sandboxes are likely to keep their stores.
	StoreParents []string
}

// Planner makes the plans of one sandbox. Each has the mounts of the first.
type Planner struct {
	Options
	hostMounts map[string]*hostproc.Mount
	own        map[string]*Node    // what the sandbox has, whatever the host has
	wanted     map[string][]string // for each directory, the entries that lead to a path which needs a node
	aboveMount map[string]bool     // by the host's paths
	secrets    []string            // the hidden files
	began      host.Time
	first      *Plan

	// These are for the plan that is being made.
	plan     *Plan
	tree     *host.Tree
	nodes    int
	overlays int
	failure  error
}

// NewPlanner refuses a view that no mask could enforce.
func NewPlanner(options Options) (*Planner, error) {
	if pattern := options.View.Pattern(); pattern != "" {
		return nil, Unfit("it cannot hide by a pattern, such as %q", pattern)
	}
	p := &Planner{
		Options: options, began: host.TimeOf(unix.NsecToTimespec(time.Now().UnixNano())),
		hostMounts: map[string]*hostproc.Mount{}, wanted: map[string][]string{}, aboveMount: map[string]bool{},
	}
	if p.secrets = options.View.SecretFiles(); p.CheckSecrets() != nil {
		return nil, p.CheckSecrets()
	}
	p.addOwn()
	p.addMounts()
	for _, dir := range p.StoreParents {
		p.want(dir)
	}
	if !options.Privileged {
		for _, dir := range options.Workplaces {
			p.want(dir)
		}
	}
	return p, nil
}

// want makes sure that a path is considered.
func (p *Planner) want(name string) {
	for name != "/" && path.IsAbs(name) {
		dir, base := path.Dir(name), path.Base(name)
		if slices.Contains(p.wanted[dir], base) {
			return
		}
		p.wanted[dir], name = append(p.wanted[dir], base), dir
	}
}

// Plan makes a plan for the host as it is now.
func (p *Planner) Plan(tree *host.Tree) (*Plan, error) {
	p.plan, p.tree = &Plan{consulted: map[string]host.Version{}}, tree
	p.nodes, p.overlays, p.failure = 0, 0, nil
	made := p.plan
	if made.Root = p.visit("/", above{}); made.Root == nil || p.failure != nil {
		return nil, cmp.Or(p.failure, Unfit("the host's / cannot be read"))
	}
	if p.first == nil {
		p.first = made
	}
	made.Mounts, p.plan, p.tree = p.first.Mounts, nil, nil
	return made, nil
}

func (p *Planner) fail(format string, args ...any) *Node {
	p.failure = cmp.Or(p.failure, Unfit(format, args...))
	return nil
}

// above describes the directory in which a node is.
type above struct {
	overlay *Node
	open    bool // the host's entries show through it
	frozen  bool
}

// visit returns the node for a path, or nil if none is needed.
func (p *Planner) visit(name string, dir above) *Node {
	if p.nodes++; p.nodes > maxNodes {
		return p.fail("over %d paths would have to be hidden or shown one by one, among them %q", maxNodes, name)
	}
	n := p.decide(name, dir)
	if p.first != nil && (n == nil || !n.IsDir()) && p.first.HasMountAt(name) {
		return p.first.Find(name) // what is mounted stays, and so does the way there
	}
	return n
}

func (p *Planner) decide(name string, dir above) *Node {
	own, access := p.own[name], p.View.Check(name)
	if own != nil && (!own.IsDir() || own.Mount == Proc || own.Mount == Terminals) {
		return p.mount(new(*own), own.Mount, dir)
	}
	var found host.Object
	if access.Visible {
		var errno unix.Errno
		if found, errno = p.tree.Open(name); errno == 0 {
			defer sys.Close(found.FD)
		}
	}
	switch {
	case own == nil && p.lacksWayToMount(name, found):
		return p.directory(name, host.Object{}, view.Access{}, dir)
	case found.Stat != nil && host.KindOf(found.Stat) == unix.S_IFDIR:
		return p.directory(name, found, access, dir)
	case own != nil, found.Stat == nil && p.leadsToOwn(name):
		return p.directory(name, host.Object{}, view.Access{}, dir)
	case found.Stat != nil && access.Whole():
		return p.file(name, found, access, dir)
	case !access.Visible || found.Stat != nil || p.View.HasRulesBelow(name) || p.aboveMount[p.onHost(name)] || p.hostMounts[name] != nil:
		return whiteout(name, dir) // the host may make it at any moment, with a hidden file inside
	}
	return nil
}

func whiteout(name string, dir above) *Node {
	if !dir.open {
		return nil
	}
	return &Node{Path: name}
}

// mount records that something is mounted on a node. After the first plan nothing more can be.
func (p *Planner) mount(n *Node, kind Mount, dir above) *Node {
	n.Mount, n.Host, n.ReadOnly = kind, p.onHost(n.Path), p.View.Places().IsReadOnly(n.Path)
	switch {
	case kind == None:
	case p.first == nil:
		p.plan.Mounts = append(p.plan.Mounts, n)
	default:
		was := p.first.Find(n.Path)
		switch {
		case was == nil || was.Mount == None:
			return whiteout(n.Path, dir)
		case was.Mount != kind || kind != Overlay && kind != Frozen:
			return was
		}
		n.Layer, n.Closed = was.Layer, was.Closed
	}
	return n
}

// standFor returns a node with the attributes of a host object, and has the plan depend on that.
func (p *Planner) standFor(name string, o host.Object) *Node {
	n := &Node{Path: name, Attributes: cred.AttributesOf(o.Stat), Atime: o.Stat.Atime, Mtime: o.Stat.Mtime, Source: host.VersionOf(o.Stat)}
	if !host.Within(name, "/sys") {
		p.plan.consulted[p.onHost(name)] = n.Source
		if time.Since(time.Unix(0, host.Nanos(o.Stat.Ctime))) < settleTime {
			p.plan.consulted[p.onHost(name)] = host.Version{} // it could change again, and keep its version
		}
	}
	if n.Kind() != unix.S_IFLNK {
		n.Xattrs = p.xattrsOf(o)
	}
	if !p.Privileged {
		p.giveToCaller(n)
	}
	return n
}

// giveToCaller makes a node the caller's, with the rights that the caller has to the host's object.
func (p *Planner) giveToCaller(n *Node) {
	if n.UID != p.User.UID {
		rights := n.Mode & 0o7
		if p.User.InGroup(n.GID) {
			rights = n.Mode >> 3 & 0o7
		}
		n.Mode = n.Mode&^(unix.S_IRWXU|unix.S_ISUID) | rights<<6
	}
	n.UID, n.GID = p.User.UID, p.User.GID
}

// xattrsOf returns those of a host object's extended attributes that its node can have.
func (p *Planner) xattrsOf(o host.Object) map[string]string {
	xattrs, _ := o.Xattrs(func(name string) bool { // the host does not show what cannot be read either
		return p.Privileged && strings.HasPrefix(name, "system.posix_acl_") ||
			strings.HasPrefix(name, host.UserXattrPrefix) && !strings.HasPrefix(name, "user.overlay.")
	})
	return xattrs
}

// file plans a host object that is no directory.
func (p *Planner) file(name string, o host.Object, access view.Access, dir above) *Node {
	kind := host.KindOf(o.Stat)
	if dir.open && p.hostMounts[name] == nil && !p.View.HasRulesBelow(name) && !access.Shared {
		return nil
	}
	n := p.standFor(name, o)
	switch {
	case kind == unix.S_IFLNK:
		target, _ := host.ReadlinkAt(o.FD, "") // it is open, so this cannot fail
		n.Content = []byte(target)
	case kind != unix.S_IFREG || p.View.HidesLink(o.Stat):
		return whiteout(name, dir)
	case access.Shared:
		return p.mount(n, Shared, dir)
	case p.isTarget(name):
		p.plan.Compromise = fmt.Sprintf("%q would keep its old contents if the host replaced %q", name, p.onHost(name))
		return p.mount(n, ReadOnly, dir)
	case unix.Access(o.Path(), unix.R_OK) != nil:
		n.Mode &^= unix.S_IRWXU
	case o.Stat.Size > maxCopy || p.first != nil && p.first.MountOf(name).Path == name:
		p.plan.Compromise = fmt.Sprintf("%q would be read-only", name)
		return p.mount(n, ReadOnly, dir)
	default:
		n.Copied = true
	}
	return n
}

// directory plans a directory. o is the host's, if that is visible.
func (p *Planner) directory(name string, o host.Object, access view.Access, dir above) *Node {
	own := p.own[name]
	names, moreRules := p.View.NamesBelow(name)
	n := &Node{Path: name, Attributes: p.ownAttributes(unix.S_IFDIR | 0o755), Atime: p.began, Mtime: p.began, Builtin: true}
	switch {
	case own == nil && o.Stat == nil && p.mountBelow(name) != "":
		n.Attributes = cred.Attributes{Mode: unix.S_IFDIR | 0o755, UID: p.User.UID, GID: p.User.GID}
	case own != nil && !access.Whole():
		*n = *own
		if o.Stat != nil {
			p.standFor(name, o)
		}
	case o.Stat != nil:
		n = p.standFor(name, o)
		n.Builtin = own != nil
	case slices.ContainsFunc(p.View.StandIns(), func(dir view.StandIn) bool { return dir.Home && host.Within(dir.Path, name) }):
		n.Attributes = p.homeAttributes()
	}
	if name == "/" { // so that /input.json is a place for any caller to write
		n.UID, n.Mode = p.User.UID, n.Mode|unix.S_IRWXU
	}
	if access.Shared && access.Whole() {
		return p.share(n, dir)
	}
	mounted := p.hostMounts[name]
	switch {
	case o.Stat == nil || mounted != nil && mounted.FSType == "autofs":
		access = view.Access{}
	case !p.Privileged && unix.Access(o.Path(), unix.X_OK) != nil:
		n.Closed = true
		return n
	case access.Whole() && (dir.frozen || mounted != nil && cannotLayOver[mounted.FSType]):
		return p.readOnly(n, dir)
	}
	n.Closed = !access.Whole() || moreRules || !p.Privileged && p.aboveMount[p.onHost(name)] || p.staysClosed(name)

	mount := n.Mount
	switch {
	case name == "/" || p.isTarget(name):
		mount = Overlay
	case name == "/dev/shm" && o.Stat == nil: // older C libraries use it only if it is a tmpfs
		mount, n.Bare = Overlay, true
	case n.Closed || dir.open && mounted == nil:
	case p.Privileged && !dir.overlay.Closed && p.hostMountOf(name) == p.hostMountOf(dir.overlay.Path):
		n.Redirected = true
	default:
		mount = Overlay
	}
	if mount == Overlay {
		if n.Layer, p.overlays = p.overlays, p.overlays+1; p.first == nil && p.overlays > MaxOverlays {
			return p.fail("the host's tree would take over %d mounts, among them %q", MaxOverlays, name)
		}
	}
	if mounted := p.mount(n, mount, dir); mounted != n {
		return mounted
	}
	inside := above{overlay: dir.overlay, open: !n.Closed, frozen: dir.frozen || mount == Frozen}
	if mount == Overlay {
		inside.overlay = n
	}
	names = append(names, p.wanted[name]...)
	if whole := n.Closed && access.Whole(); whole || !n.Closed && slices.Contains(p.StoreParents, name) {
		for _, entry := range host.List(o.Path()) {
			if whole || strings.HasPrefix(entry.Name, view.StorePrefix) {
				names = append(names, entry.Name)
			}
		}
	}
	p.addChildren(n, names, inside)
	return n
}

func (p *Planner) addChildren(n *Node, names []string, inside above) {
	if p.first != nil {
		if was := p.first.Find(n.Path); was != nil && p.first.HasMountAt(n.Path) {
			names = slices.AppendSeq(names, maps.Keys(was.Children))
		}
	}
	slices.Sort(names)
	n.Children = map[string]*Node{}
	for _, name := range slices.Compact(names) {
		if child := p.visit(host.Join(n.Path, name), inside); child != nil {
			n.Children[name] = child
		}
	}
}

// cannotLayOver has the filesystems that overlayfs refuses, because they ignore case. They hold no FIFO or socket.
var cannotLayOver = map[string]bool{"vfat": true, "msdos": true, "exfat": true}

func (p *Planner) readOnly(n *Node, dir above) *Node {
	if p.View.Places().Pins(n.Path) && (!p.View.Places().IsReadOnly(n.Path) || p.mountBelow(n.Path) != "") {
		return p.fail("it cannot lay an overlay over %q, for a mount there or below", p.onHost(n.Path))
	}
	if hidden := p.View.HiddenBelow(n.Path); hidden != "" {
		return p.fail("it cannot hide %q on that filesystem", hidden)
	}
	return p.mount(n, ReadOnly, dir)
}

// hostMountOf returns the mount point of the host's mount that a path is on.
func (p *Planner) hostMountOf(name string) string {
	for name != "/" && p.hostMounts[name] == nil {
		name = path.Dir(name)
	}
	return name
}

// StoreParents returns the directories in which stores are made by default, and own.
func StoreParents(own string) []string {
	parents := []string{own, "/dev/shm", "/tmp", host.RealPath("/var/tmp")}
	if temp := os.TempDir(); path.IsAbs(temp) && temp != "/tmp" {
		parents = append(parents, host.RealPath(path.Clean(temp)))
	}
	return parents
}
