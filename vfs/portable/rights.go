package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// A thread's credentials say what it may do in the sandbox, and Op.rights what the sandbox may do on the host. This file has
// the cases in which the first allow more, as for a guest that has become root.

// UseRealIDs has the rest of the operation judged as access(2) is.
func (op *Op) UseRealIDs() { op.cred = op.cred.ForAccess() }

// Predict answers access(2). It is Access, and also says that a file cannot be read if the host would refuse to open it.
func (op *Op) Predict(n Node, want uint32) unix.Errno {
	errno := op.Access(n, want)
	if errno != 0 || want&unix.R_OK == 0 || n.kind != unix.S_IFREG || n.InStore() || n.hostPath() == "" || !op.outranksHost(&n) {
		return errno
	}
	o, errno := op.real(&n)
	if errno == 0 && (!op.mayRead(o) || unix.Faccessat2(unix.AT_FDCWD, o.Path(), unix.R_OK, unix.AT_EACCESS) == unix.EACCES) &&
		(n.shared || !op.isEmptyOnHost(&n)) {
		return unix.EACCES
	}
	return 0
}

// outranksHost reports whether the host can have refused something that the caller, on Linux, would have been given. It has
// not if the caller has just the supervisor's rights, or if those are root's, and so the filesystem itself has refused.
func (op *Op) outranksHost(n *Node) bool {
	switch {
	case op.rights.Limited():
		return true
	case op.fs.real.UID == 0:
		return !account.OverridesModes()
	}
	return !op.cred.LikeSupervisor() || n.isChanged()
}

// showsEmpty reports whether a host directory that is closed to the sandbox is open to the caller. It then holds only what
// guests have put there, so that apt can work in its own directories.
func (op *Op) showsEmpty(dir Node, want uint32) bool {
	if !op.outranksHost(&dir) {
		return false
	}
	st, errno := op.realStat(&dir)
	if errno == 0 && st.Uid == op.fs.real.UID && !op.rights.Limited() {
		return false // the host has only to change the mode, and what is in there is the caller's work
	}
	a, errno := op.attributes(&dir)
	return errno == 0 && op.may(&dir, a, want)
}

// mayList checks the sandbox's right to read a host directory.
func (op *Op) mayList(dir *Node) unix.Errno {
	if !op.rights.Limited() || !op.fs.view.Check(dir.hostPath()).Whole() && dir.isBuiltin() {
		return 0
	}
	o, errno := op.real(dir)
	if errno == 0 && !op.mayRead(o) {
		errno = unix.EACCES
	}
	return errno
}

func (op *Op) mayRead(o host.Object) bool {
	return op.rights.CouldUse(o, unix.R_OK)
}

// isEmptyOnHost reports whether the host's file behind n has no bytes, so that copying it takes no right to read it. dpkg's
// lock files are such.
func (op *Op) isEmptyOnHost(n *Node) bool {
	o, errno := op.real(n)
	return errno == 0 && o.Stat.Size == 0 && o.Stat.Blocks == 0 && op.outranksHost(n)
}

// hostAllows asks a question about the rights over the host's object behind n, if there is one.
func (op *Op) hostAllows(n Node, allowed func(cred.Attributes) bool) bool {
	if !op.rights.Limited() || n.hostPath() == "" {
		return true
	}
	o, errno := op.real(&n)
	return errno == 0 && allowed(cred.AttributesOf(o.Stat))
}

// mayUseOnHost is hostAllows for a mask of R_OK, W_OK and X_OK.
func (op *Op) mayUseOnHost(n Node, want uint32) bool {
	if !op.rights.Limited() || n.hostPath() == "" {
		return true
	}
	o, errno := op.real(&n)
	return errno == 0 && op.rights.MayUse(o, want)
}

// mayTakeOut checks the sandbox's right to remove an entry of a shared directory, which it may write.
func (op *Op) mayTakeOut(dir, entry Node) bool {
	return op.hostAllows(dir, func(outer cred.Attributes) bool {
		return op.hostAllows(entry, func(inner cred.Attributes) bool { return op.rights.MayRemove(outer, inner) })
	})
}

// mayMove is mayTakeOut for one end of a rename. A directory that changes parent has its ".." rewritten.
func (op *Op) mayMove(end, other renameEnd) bool {
	return op.mayTakeOut(end.dir, end.node) && (!end.node.IsDir() || end.dir.hostPath() == other.dir.hostPath() ||
		op.mayUseOnHost(end.node, unix.W_OK))
}

// ownerOnHost returns who a new object in a shared path is given to. Only root can give files away.
func (op *Op) ownerOnHost() *cred.Cred {
	if op.fs.user.UID == 0 {
		return op.cred
	}
	return op.fs.user
}

// dropPrivilegeBits does to a file that has been opened for writing what Linux does at the first write, which is not seen.
func (op *Op) dropPrivilegeBits(n Node) {
	if n.in.Mode&privilegeBits == 0 || op.cred.Capable(unix.CAP_FSETID) {
		return
	}
	if n.in.Mode &^= unix.S_ISUID; n.in.Mode&unix.S_IXGRP != 0 || !op.cred.InGroup(n.in.GID) {
		n.in.Mode &^= unix.S_ISGID
	}
}
