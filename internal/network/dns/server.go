package dns

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/bvisor/bvisor/internal/network/policy"
)

const (
	// maxQueries is how many of a sandbox's queries are answered at once.
	maxQueries = 32
	// MaxQuerySize is the size of the largest query that is read.
	MaxQuerySize = 1232
	// idleTimeout is how long a connection is kept without a query.
	idleTimeout = 10 * time.Second
)

// ServeStream answers the queries on one connection, concurrently, since libc
// sends A and AAAA together.
func (r *Resolver) ServeStream(ctx context.Context, conn net.Conn, report func(policy.Denial)) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var answers sync.WaitGroup
	defer answers.Wait()
	stream := &dns.Conn{Conn: conn}
	for {
		_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		packet := make([]byte, MaxQuerySize)
		n, err := stream.Read(packet)
		if err != nil {
			return
		}
		r.handle(ctx, &answers, packet[:n], report, func(_, reply *dns.Msg) { _ = stream.WriteMsg(reply) })
	}
}

// ServePackets answers queries over UDP until ctx ends.
func (r *Resolver) ServePackets(ctx context.Context, conn net.PacketConn, report func(policy.Denial)) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var answers sync.WaitGroup
	defer answers.Wait()
	for {
		packet := make([]byte, MaxQuerySize)
		n, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		r.handle(ctx, &answers, packet[:n], report, func(query, reply *dns.Msg) {
			if out := packForUDP(query, reply); out != nil {
				_, _ = conn.WriteTo(out, from) // a client asks again for a lost answer
			}
		})
	}
}

// AnswerPacket returns the reply to one query over UDP, or nil if it gets none.
func (r *Resolver) AnswerPacket(ctx context.Context, packet []byte, report func(policy.Denial)) (out []byte) {
	var answer sync.WaitGroup
	r.handle(ctx, &answer, packet, report, func(query, reply *dns.Msg) { out = packForUDP(query, reply) })
	answer.Wait()
	return out
}

func packForUDP(query, reply *dns.Msg) []byte {
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		size = int(opt.UDPSize())
	}
	reply.Truncate(size)
	out, _ := reply.Pack() // nil if it fails
	return out
}

// handle waits for a slot, then answers one packet in the background.
func (r *Resolver) handle(ctx context.Context, answers *sync.WaitGroup, packet []byte, report func(policy.Denial), send func(query, reply *dns.Msg)) {
	select {
	case r.slots <- struct{}{}:
	case <-ctx.Done():
		return
	}
	answers.Go(func() {
		defer func() {
			<-r.slots
			// The packet is the guest's: a parser's bug must not end the embedder.
			_ = recover()
		}()
		query := new(dns.Msg)
		if query.Unpack(packet) == nil && !query.Response {
			send(query, r.answer(ctx, query, report))
		}
	})
}
