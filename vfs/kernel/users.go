package kernel

import (
	"fmt"
	"io"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
)

// The kernel checks the guests' path calls against their real ids. So they may change those only if they start as the host's
// root, and no other user has a right that they lack.

// WhyFixedIDs says what keeps the guests from changing their ids, or is empty if they can.
func (e *Engine) WhyFixedIDs() string { return e.fixedIDs }

// whyNotRoot is the part of that which does not depend on the plan.
func (e *Engine) whyNotRoot() string {
	switch {
	case e.options.User.UID != 0:
		return "the sandbox's user is not root"
	case !e.privileged:
		return "this process lacks CAP_SYS_ADMIN"
	}
	if err := account.MaySwitch(); err != nil {
		return err.Error()
	}
	return ""
}

// checksUsersItself has the filesystems on which root may have fewer rights than another user.
var checksUsersItself = map[uint32]bool{
	unix.NFS_SUPER_MAGIC: true, unix.FUSE_SUPER_MAGIC: true, unix.CIFS_SUPER_MAGIC: true, unix.SMB2_SUPER_MAGIC: true,
	unix.V9FS_MAGIC: true, unix.CEPH_SUPER_MAGIC: true, unix.AFS_FS_MAGIC: true,
}

// planUsers comes after the plan. An overlay reads the host with its mounter's rights, but other mounts use each guest's.
func (e *Engine) planUsers() error {
	for _, m := range e.plan.Mounts {
		var info unix.Statfs_t
		if e.fixedIDs == "" && (m.Mount == plan.Shared || m.Mount == plan.ReadOnly) &&
			unix.Statfs(e.options.View.Places().Host(m.Path), &info) == nil && checksUsersItself[uint32(info.Type)] {
			e.fixedIDs = fmt.Sprintf("the filesystem of %q may give other users rights that root lacks", m.Path)
		}
	}
	if e.options.Exact && e.fixedIDs != "" {
		return plan.Unfit("guests could not change their user, since %s", e.fixedIDs)
	}
	return nil
}

// standsInForShadow reports whether the sandbox has a shadow file of its own. su gives up without one, and the host's is hidden.
func (e *Engine) standsInForShadow() bool {
	return e.whyNotRoot() == "" && !e.options.View.Check(account.ShadowFile).Visible && e.options.View.Check(account.UsersFile).Visible
}

func shadowFor(users *hostfile.File) []byte {
	defer users.Close()
	content, _ := io.ReadAll(io.LimitReader(users, account.MaxDatabase)) // whoever is left out cannot use su
	return account.Shadow(content)
}

// provided returns the sandbox's own files.
func (e *Engine) provided() map[string][]byte {
	if !e.standsInForShadow() {
		return e.options.Provided
	}
	finder := e.options.View.Finder(e.host)
	defer finder.Close()
	var users *hostfile.File
	o, errno := finder.FindAgain(account.UsersFile, unix.S_IFREG)
	if errno == 0 {
		users, errno = e.host.OpenFile(o, unix.O_RDONLY, nil)
	}
	if errno != 0 {
		return e.options.Provided
	}
	files := map[string][]byte{account.ShadowFile: shadowFor(users)}
	maps.Copy(files, e.options.Provided)
	return files
}

// renewShadow gives the stand-in the users that an archive has brought. It is in no archive itself.
func (im *importer) renewShadow() {
	if im.placed[account.UsersFile]&unix.S_IFMT != unix.S_IFREG || !im.op.standsInForShadow() {
		return
	}
	users, _, errno := im.op.open(nil, vfs.Path{Name: account.UsersFile}, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
	if errno != 0 {
		return
	}
	content := shadowFor(users)
	if shadow, _, errno := im.op.open(nil, vfs.Path{Name: account.ShadowFile}, unix.O_WRONLY|unix.O_TRUNC|unix.O_NOFOLLOW, 0); errno == 0 {
		_, _ = shadow.Write(content) // on a full disk, su fails
		_ = shadow.Close()
	}
}
