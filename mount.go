package bvisor

import (
	"fmt"
	"strings"
)

// Mount shows a directory or a file of the host at another path.
type Mount struct {
	// Source is the host's directory or file. A relative one starts at the caller's working directory.
	// A file must be MountReadOnly or MountShared.
	Source string
	// Target is the absolute path at which guests see it. Nothing need be there.
	Target string
	Mode   MountMode
}

// MountMode says what becomes of guests' changes in a Mount.
type MountMode string

// The modes.
const (
	// MountCopyOnWrite, the default, keeps changes in the sandbox, until Apply writes them to the source.
	MountCopyOnWrite MountMode = ""
	MountReadOnly    MountMode = "ro"
	// MountShared makes changes on the host at once, as in Config.Share.
	MountShared MountMode = "rw"
)

// ParseMount reads "SRC:DST", "SRC:DST:ro" or "SRC:DST:rw". SRC may have colons in it.
func ParseMount(text string) (Mount, error) {
	var m Mount
	rest := text
	for _, mode := range []MountMode{MountReadOnly, MountShared} {
		if before, found := strings.CutSuffix(text, ":"+string(mode)); found {
			rest, m.Mode = before, mode
		}
	}
	cut := strings.LastIndexByte(rest, ':')
	if cut <= 0 || !strings.HasPrefix(rest[cut:], ":/") && !strings.HasPrefix(rest[cut:], ":~") {
		return Mount{}, fmt.Errorf("the mount %q is not SRC:DST, SRC:DST:ro or SRC:DST:rw with an absolute DST, as in .:/workspace", text)
	}
	m.Source, m.Target = rest[:cut], rest[cut+1:]
	return m, nil
}
