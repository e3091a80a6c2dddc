package notif

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func affinityOf(t *testing.T, tid int) (set unix.CPUSet) {
	t.Helper()
	must(t, unix.SchedGetaffinity(tid, &set))
	return set
}

// masksFrom returns all, and each of its first few CPUs alone and left out.
func masksFrom(all unix.CPUSet) []unix.CPUSet {
	masks := []unix.CPUSet{all}
	for cpu := 0; len(masks) < 2*min(all.Count(), 3) && all.Count() > 1; cpu++ {
		if all.IsSet(cpu) {
			only, without := unix.CPUSet{}, all
			only.Set(cpu)
			without.Clear(cpu)
			masks = append(masks, only, without)
		}
	}
	return masks
}

func TestPinKeepsAThreadOnOneOfItsOwnCPUs(t *testing.T) {
	g, _ := notifying(t)
	masks := masksFrom(affinityOf(t, 0))
	for _, mask := range masks {
		for cpu := range 3 {
			must(t, unix.SchedSetaffinity(g.tid, &mask))
			want, pins := mask, mask.IsSet(cpu) && mask.Count() > 1
			if pins {
				want.Zero()
				want.Set(cpu)
			}
			equal(t, "pinned", pin(g.tid, cpu, new(unix.CPUSet)), pins)
			equal(t, "the mask", affinityOf(t, g.tid), want)
		}
	}
}

func TestAddFDPinnedLeavesBothMasksAsTheyWere(t *testing.T) {
	g, l := notifying(t)
	runtime.LockOSThread() // the thread ends with the test
	file, masks := decoy(t), masksFrom(affinityOf(t, 0))
	for _, own := range masks {
		for _, guests := range masks {
			must(t, unix.SchedSetaffinity(0, &own))
			must(t, unix.SchedSetaffinity(g.tid, &guests))
			done := g.start(asked, [6]uint64{})
			id := receive(t, l).ID

			_, errno := l.AddFDPinned(id, g.tid, -1, true)
			equal(t, "AddFDPinned of no descriptor", errno, unix.EBADF)
			added, errno := l.AddFDPinned(id, g.tid, file, true)
			equal(t, "AddFDPinned", errno, 0)
			checkCopy(t, added, file, true)
			must(t, unix.Close(added))
			equal(t, "the caller's mask", affinityOf(t, 0), own)
			equal(t, "the guest's mask", affinityOf(t, g.tid), guests)

			l.Reply(id, 7, 0)
			equal(t, "result", <-done, result{7, 0})
		}
	}
}
