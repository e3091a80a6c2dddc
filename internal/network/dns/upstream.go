package dns

import (
	"context"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	upstreamTimeout = 2 * time.Second
	upstreamRounds  = 2
)

// forward asks the servers in turn. The query is made afresh, so that nothing
// of the guest's leaves but the name and the type. It returns nil if no server
// answers, or if the sandbox has no descriptor to spare.
func (r *Resolver) forward(ctx context.Context, name string, kind uint16) *dns.Msg {
	if !r.Descriptors.Take(1) {
		return nil
	}
	defer r.Descriptors.Return(1)
	for range upstreamRounds {
		for _, server := range r.config().servers {
			query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(MaxQuerySize, false)
			reply := exchange(ctx, "udp", server, query)
			if reply != nil && reply.Truncated {
				reply = exchange(ctx, "tcp", server, query)
			}
			if reply != nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
				return reply
			}
		}
	}
	return nil
}

func exchange(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) *dns.Msg {
	client := dns.Client{Net: network, Timeout: upstreamTimeout}
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	if err != nil && (reply == nil || !reply.Truncated) {
		return nil
	}
	return reply
}
