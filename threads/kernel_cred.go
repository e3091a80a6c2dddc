package threads

import (
	"strconv"
	"strings"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/threads/cred"
)

// FollowKernel records that the thread is about to change its real ids. From then on the kernel is asked who it is, and
// who its descendants are.
func (c ThreadControl) FollowKernel() { c.t.followsKernel = true }

// kernelCred returns the thread's real credentials, or those of no user if it has gone.
func (t *Thread) kernelCred() *cred.Cred {
	status := hostproc.Of(t.Tid).Status()
	numbers := func(key string) (ids []uint32) {
		for word := range strings.FieldsSeq(status.Text(key)) {
			id, _ := strconv.ParseUint(word, 10, 32) // the kernel writes nothing else
			ids = append(ids, uint32(id))
		}
		return ids
	}
	users, groups := numbers("Uid"), numbers("Gid")
	if len(users) != 4 || len(groups) != 4 {
		return &cred.Cred{UID: cred.Unchanged, GID: cred.Unchanged, Foreign: true}
	}
	sets := cred.Sets{Effective: uint32(status.Mask("CapEff")), Permitted: uint32(status.Mask("CapPrm"))}
	return cred.Described([4]uint32(users), [4]uint32(groups), numbers("Groups"), sets)
}
