package store

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/kernel/plan"
)

// asInSelf are the entries of /proc/1 that lead to the reader's own, unless there is a file for them.
// The kernel's tables of sockets are right until a guest has one, and ReplaceNetFile then puts a file in their place.
const asInSelf = `cgroup mounts mountinfo net/tcp net/tcp6 net/udp net/udp6 net/unix net/if_inet6 net/ipv6_route
	net/raw net/raw6 net/arp net/snmp net/netstat net/sockstat`

// refused are those that cannot be opened. Programs that list processes expect that error, and no other.
const refused = "environ io maps smaps smaps_rollup"

// CreateProcessOne makes what is mounted on /proc/1 and /proc/net. files are by their path in the first.
func (s *Store) CreateProcessOne(files map[string][]byte) error {
	for _, dir := range [...]string{plan.ProcessOne, plan.ProcessOne + "/net", plan.ProcessOne + "/fd", plan.ProcessOne + "/task"} {
		if err := cmp.Or(s.mkdir(dir), unix.Fchmodat(s.FD, dir, 0o755, 0)); err != nil {
			return err
		}
	}
	for name, content := range files {
		if err := s.WriteFile(plan.ProcessOne+"/"+name, content); err != nil {
			return err
		}
	}
	for name := range strings.FieldsSeq(asInSelf) {
		if err := unix.Symlinkat("/proc/self/"+name, s.FD, plan.ProcessOne+"/"+name); err != nil && err != unix.EEXIST {
			return err
		}
	}
	for name := range strings.FieldsSeq(refused) {
		if err := unix.Linkat(s.FD, plan.Unopenable, s.FD, plan.ProcessOne+"/"+name, 0); err != nil {
			return err
		}
	}
	return cmp.Or(unix.Symlinkat("..", s.FD, plan.ProcessOne+"/task/1"), unix.Symlinkat("1/net", s.FD, plan.NetLink))
}

// ReplaceNetFile changes a file of /proc/net in one step.
func (s *Store) ReplaceNetFile(name string, content []byte) error {
	err := s.WriteFile(draft, content)
	if err == nil {
		err = unix.Renameat(s.FD, draft, s.FD, plan.ProcessOne+"/net/"+name)
	}
	if err != nil {
		s.Remove(draft)
	}
	return err
}
