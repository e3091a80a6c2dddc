import ctypes


def bound(host, family=AF_INET, port=0, options=()):
    s = socket(family, SOCK_DGRAM)
    for option in options:
        s.setsockopt(*option, 1)
    s.bind((host, port))
    return s


for family, host in (AF_INET, "127.0.0.1"), (AF_INET6, "::1"):
    a, b, c = bound(host, family), socket(family, SOCK_DGRAM), socket(family, SOCK_DGRAM)
    at = a.getsockname()
    print(b.getsockname(), outcome(b.getpeername), outcome(a.listen), outcome(b.sendmsg, [b"x"]), outcome(a.bind, at))
    print([a.getsockopt(SOL_SOCKET, name) for name in (SO_TYPE, SO_DOMAIN, SO_PROTOCOL)], a.getsockopt(IPPROTO_IP, IP_TTL))
    b.connect(at)
    b.send(b"ping")
    data, peer = a.recvfrom(9)
    a.sendto(b"pong", peer)
    print(data, peer == b.getsockname(), b.getpeername() == at, b.recv(9))

    # Each datagram keeps its sender, however the ones before it were read.
    for sender, text in (b, b"same"), (c, b"same"), (b, b""), (c, b""), (b, b"same"), (c, b"longer than the buffer"):
        sender.sendto(text, at)
    names = {b.getsockname()[1]: "b", c.getsockname()[1]: "c"}
    print(os.read(a.fileno(), 9))
    for flags in MSG_PEEK, 0, 0, MSG_PEEK, 0, 0, 0:
        data, _, flags, peer = a.recvmsg(9, 0, flags)
        print(data, flags, names[peer[1]])
    print(outcome(a.recvfrom, 9, MSG_DONTWAIT), c.getsockname()[0])

    # A connected socket hears only its peer.
    c.sendto(b"stranger", b.getsockname())
    a.sendmsg([b"in ", b"", b"parts"], [], 0, b.getsockname())
    parts = [bytearray(2), bytearray(9)]
    print(b.recvmsg_into(parts)[0], parts)

    largest = 65507 if family == AF_INET else 65527
    print(c.sendto(bytes(largest), at), a.recvfrom_into(bytearray(1), 1, MSG_TRUNC)[0], outcome(c.sendto, bytes(largest + 1), at),
          outcome(b.send, bytes(70000)), outcome(c.sendto, b"", (host, 0)))

    # What is written just before a close still arrives, also from a copy of the descriptor in another process.
    if os.fork() == 0:
        last = client(at, family, SOCK_DGRAM).dup()
        last.send(b"last")
        os._exit(0)
    os.wait()
    print(a.recvfrom(9)[0])

    a.close()
    b.sendmsg([b"nobody"])
    print(outcome(b.recvfrom, 9), outcome(c.sendto, b"nobody", at), bound(host, family, at[1]).getsockname() == at)

# Ports, and the two families.
a = bound("::", AF_INET6, options=[(IPPROTO_IPV6, IPV6_RECVPKTINFO), (IPPROTO_IPV6, IPV6_RECVHOPLIMIT)])
port = a.getsockname()[1]
print(outcome(bound, "127.0.0.1", AF_INET, port), outcome(bound, "203.0.113.9"))
socket(AF_INET, SOCK_DGRAM).sendto(b"four", ("127.0.0.1", port))
print(a.recvfrom(9)[1][0])
for room in 99, CMSG_SPACE(20), 0:
    socket(AF_INET6, SOCK_DGRAM).sendmsg([b"six"], [(IPPROTO_IPV6, IPV6_HOPLIMIT, struct.pack("i", 7))], 0, ("::1", port))
    print(a.recvmsg(9, room)[:3])
only6 = bound("::", AF_INET6, options=[(IPPROTO_IPV6, IPV6_V6ONLY)])
print(only6.getsockopt(IPPROTO_IPV6, IPV6_V6ONLY), outcome(only6.sendto, b"", ("::ffff:127.0.0.1", port)))
for option in SO_REUSEADDR, SO_REUSEPORT:
    IP_PKTINFO = 8
    wide = bound("0.0.0.0", options=[(SOL_SOCKET, option), (IPPROTO_IP, IP_PKTINFO)])
    port = wide.getsockname()[1]
    exact = bound("127.0.0.1", AF_INET, port, [(SOL_SOCKET, option)])
    for host in "127.0.0.1", "127.0.0.2":
        socket(AF_INET, SOCK_DGRAM).sendto(host.encode(), (host, port))
    print(exact.recv(9), wide.recvmsg(9, 99)[:2])

# Several messages in one call.
a = bound("127.0.0.1")
names = [ctypes.create_string_buffer(raw_address(a.getsockname()), 16) for _ in range(3)]
buffers = [ctypes.create_string_buffer(text, len(text)) for text in (b"one", b"three", b"seven")]
vectors = [ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(b), len(b))) for b in buffers]
messages = ctypes.create_string_buffer(b"".join(
    struct.pack("PIPNPNi4xI4x", ctypes.addressof(n), 16, ctypes.addressof(v), 1, 0, 0, 0, 0) for n, v in zip(names, vectors)))
b, c = bound("127.0.0.1"), ctypes.CDLL(None)
print(c.sendmmsg(b.fileno(), messages, 2, 0), [ctypes.memset(buffer, 0, 3) and 0 for buffer in buffers])
print(c.recvmmsg(a.fileno(), messages, 3, MSG_DONTWAIT, None), [buffer.raw for buffer in buffers],
      [struct.unpack_from("I", messages, 56 + 64 * i) for i in range(2)], names[1].raw == raw_address(b.getsockname()))
print(libc("sendmsg", b.fileno(), 8, 0), libc("recvmsg", b.fileno(), 8, MSG_DONTWAIT), libc("sendto", b.fileno(), 8, 1, 0, names[2], 16))

# A wait ends with a datagram, a timeout or a signal, on this kind of socket and on others.
threading.Timer(0.01, b.sendto, [b"late", a.getsockname()]).start()
print(a.recvfrom(9)[0])
b.setsockopt(SOL_SOCKET, SO_RCVTIMEO, struct.pack("ll", 0, 10000))
print(outcome(b.recvfrom, 9))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
pair = socketpair()
print([libc("recvmsg", s.fileno(), messages, 0) for s in (a, pair[0])])
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
print({libc("recvmsg", pair[0].fileno(), messages, MSG_DONTWAIT) for _ in range(2000)})
signal.setitimer(signal.ITIMER_REAL, 0)

# A full queue drops, and no sender waits.
for _ in range(2000):
    b.sendto(bytes(1000), a.getsockname())
queued = 0
while outcome(a.recvfrom, 1, MSG_DONTWAIT) != "EAGAIN":
    queued += 1
print(0 < queued < 2000)
