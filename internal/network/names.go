package network

import (
	"net/netip"
	"slices"
	"sync"
)

const (
	// maxKnownAddresses is how many addresses one generation of nameBook holds.
	maxKnownAddresses = 2048
	// maxNamesPerAddress is how many names are kept for one address.
	maxNamesPerAddress = 16
)

// nameBook remembers which names resolved to which addresses, so that a rule
// for a name applies to the connection that follows. Clients cache answers past
// their TTL, so entries leave only when two generations have filled.
type nameBook struct {
	mu          sync.Mutex
	recent, old map[netip.Addr][]string
}

func (b *nameBook) add(a netip.Addr, name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// The slice is replaced and never changed, since readers keep it.
	names := []string{name}
	for _, known := range b.find(a) {
		if known != name && len(names) < maxNamesPerAddress {
			names = append(names, known)
		}
	}
	if b.recent == nil || len(b.recent) >= maxKnownAddresses {
		b.old, b.recent = b.recent, map[netip.Addr][]string{}
	}
	b.recent[a] = slices.Clip(names)
}

// lookup returns the names of an address, the latest first.
func (b *nameBook) lookup(a netip.Addr) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.find(a)
}

func (b *nameBook) find(a netip.Addr) []string {
	if names, ok := b.recent[a]; ok {
		return names
	}
	return b.old[a]
}
