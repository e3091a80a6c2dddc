package procfs

import (
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// credentialLine returns a line of status that says who a task is. A zombie has the kernel's.
func (r *request) credentialLine(key, real string) string {
	if r.task.thread == nil {
		return real
	}
	who := r.task.thread.Cred()
	ids, files, sets := who.Users(), who.UID, who.Sets()
	switch key {
	case "Gid":
		ids, files = who.GroupIDs(), who.GID
		fallthrough
	case "Uid":
		return fmt.Sprintf("%s:\t%d\t%d\t%d\t%d", key, ids.Real, ids.Effective, ids.Saved, files)
	case "Groups":
		return "Groups:\t" + strings.Trim(fmt.Sprint(who.Groups), "[]") + " "
	case "NoNewPrivs":
		if who.NoNewPrivileges() {
			return key + ":\t1"
		}
		return key + ":\t0"
	}
	set := map[string]uint32{"CapInh": sets.Inheritable, "CapPrm": sets.Permitted, "CapEff": sets.Effective, "CapAmb": sets.Ambient}[key]
	return fmt.Sprintf("%s:\t%016x", key, set)
}

func auxiliaryVector(r *request) ([]byte, unix.Errno) {
	const word = 8
	content, errno := verbatim(r)
	shown := r.task.process().Image().Cred.Auxiliary()
	for rest := content; len(rest) >= 2*word; rest = rest[2*word:] {
		for i := 0; i < len(shown); i += 2 {
			if binary.NativeEndian.Uint64(rest) == shown[i] {
				binary.NativeEndian.PutUint64(rest[word:], shown[i+1])
			}
		}
	}
	return content, errno
}
