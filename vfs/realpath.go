package vfs

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Mapped translates the path and identity that the kernel gives for a mapped file into those
// that guests know it by. It never returns a path of the store.
func (fs *FS) Mapped(real string, id ID) (string, ID) {
	name, deleted := strings.CutSuffix(real, deletedSuffix)
	if within(name, fs.Store) || strings.Contains(name, "/"+StorePrefix) {
		// By name first: on btrfs and overlayfs, maps and stat disagree about the device.
		in := fs.blobs[path.Base(name)]
		if in == nil {
			in = fs.byBlob[id]
		}
		if in == nil || in.blob.name != path.Base(name) {
			return "/" + path.Base(name) + deletedSuffix, id
		}
		return fs.LinkText(nodeOf(in)), in.id
	}
	if deleted || ownedBySandbox(name) {
		return real, id // a memfd, shared memory or a device
	}
	return fs.LinkText(Node{kind: unix.S_IFREG, host: name, moves: fs.moves.total}), id
}
