package serve

import (
	"sync"

	"github.com/bvisor/bvisor"
)

// hosted is a sandbox, with what the server keeps about it.
type hosted struct {
	*bvisor.Sandbox
	chaos *chaosLog // nil without a plan
	// announce sends the "ended" frame, once. It is nil unless the client asked for that.
	announce func()
}

// announceEnd has the client told when the sandbox ends.
func (h *hosted) announceEnd(out *sender, id uint64) {
	h.announce = sync.OnceFunc(func() { out.send(outgoing{Ended: id}, nil) })
	go func() {
		<-h.Done()
		h.announce()
	}()
}

// beforeAnswer makes sure that no answer shows the end of a sandbox before the "ended" frame does.
func (h *hosted) beforeAnswer() {
	if h != nil && h.announce != nil && h.Closed() {
		h.announce()
	}
}
