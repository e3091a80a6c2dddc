package network

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/internal/sys"
)

// maxPublished is the number of mapped ports from which Publish refuses more. Each holds a descriptor.
const maxPublished = 1024

// Publish maps one more port, which is written as in Settings.Ports.
func (s *Stack) Publish(text string) (Mapping, error) {
	m, err := parseMapping(strings.TrimSpace(text))
	if err == nil {
		m, err = s.inbound.publish(m)
	}
	if err != nil {
		return Mapping{}, fmt.Errorf("port mapping %q: %w", text, err)
	}
	return m, nil
}

func (in *inbound) publish(m Mapping) (Mapping, error) {
	if len(in.mapped) >= maxPublished {
		return m, fmt.Errorf("the sandbox has %d mapped ports already", maxPublished)
	}
	port, err := listenFor(m)
	if err != nil {
		return m, err
	}
	if errno := in.watchPort(port); errno != 0 {
		sys.Close(port.fd)
		return m, errno
	}
	in.add(port)
	return port.Mapping, nil
}

// Listening reports whether a guest listens on a TCP port, at any address.
func (s *Stack) Listening(port uint16) bool {
	listener, _ := s.ports.listenerOn(netip.Addr{}, port)
	return listener != nil
}

// FixedMapping returns the first of Settings.Ports that names its host port, or "".
func FixedMapping(list []string) string {
	for _, text := range policy.SplitList(list) {
		if m, err := parseMapping(text); err == nil && m.Host.Port() != 0 {
			return text
		}
	}
	return ""
}
