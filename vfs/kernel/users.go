package kernel

import (
	"fmt"
	"io"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/hostfile"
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
			unix.Statfs(m.Path, &info) == nil && checksUsersItself[uint32(info.Type)] {
			e.fixedIDs = fmt.Sprintf("the filesystem of %q may give other users rights that root lacks", m.Path)
		}
	}
	if e.options.Exact && e.fixedIDs != "" {
		return plan.Unfit("guests could not change their user, since %s", e.fixedIDs)
	}
	return nil
}

// provided returns the sandbox's own files. su and sudo give up without the shadow file, so where they can work it has a stand-in.
func (e *Engine) provided() map[string][]byte {
	if e.fixedIDs != "" || e.options.View.Check(account.ShadowFile).Visible || !e.options.View.Check(account.UsersFile).Visible {
		return e.options.Provided
	}
	file, errno := hostfile.Open(account.UsersFile)
	if errno != 0 {
		return e.options.Provided
	}
	defer file.Close()
	users, _ := io.ReadAll(io.LimitReader(file, account.MaxDatabase)) // whoever is left out cannot use su
	files := map[string][]byte{account.ShadowFile: account.Shadow(users)}
	maps.Copy(files, e.options.Provided)
	return files
}
