package vfs

import "golang.org/x/sys/unix"

// device is a character device that guests may open.
type device struct {
	major, minor uint32
	open         func(flags, tid int) (int, unix.Errno)
}

const memoryDevices = 1

var harmlessDevices = [...]struct {
	name  string
	minor uint32
}{{"null", 3}, {"zero", 5}, {"full", 7}, {"random", 8}, {"urandom", 9}}

func (fs *FS) addDevices(dev *inode) {
	for _, d := range harmlessDevices {
		fs.addDevice(dev, d.name, memoryDevices, d.minor, func(flags, _ int) (int, unix.Errno) {
			return openAt(unix.AT_FDCWD, "/dev/"+d.name, flags, 0)
		})
	}
	fs.addTerminals(dev)
}

func (fs *FS) addDevice(dir *inode, name string, major, minor uint32, open func(flags, tid int) (int, unix.Errno)) *inode {
	in := fs.builtin(dir, name, unix.S_IFCHR|0o666)
	in.device = &device{major, minor, open}
	return in
}

// deviceInode returns the sandbox's node for a real device that a guest has open, or nil.
func (fs *FS) deviceInode(st *Stat) *inode {
	for _, dir := range [...]*inode{fs.terminals.dir, fs.root.entries["dev"]} {
		for _, in := range dir.entries {
			if in != nil && in.device != nil && in.device.major == st.Rdev_major && in.device.minor == st.Rdev_minor {
				return in
			}
		}
	}
	return nil
}
