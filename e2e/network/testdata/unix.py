def credentials(s):
    return struct.unpack("3i", s.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))


ids = (os.getuid(), os.getgid())
abstract = b"\0bvisor-test\0" + os.urandom(8)
os.mkdir("dir")
os.symlink("dir", "link")
for kind in SOCK_STREAM, SOCK_SEQPACKET:
    for name, alias in ("dir/s", "link/s"), (abstract, abstract):
        l = server(name, AF_UNIX, kind)
        show("in use", server, name, AF_UNIX, kind)
        child = os.fork()
        if child == 0:
            c = client(alias, AF_UNIX, kind)
            send_fds(c, [repr((credentials(c) == (os.getppid(), *ids), c.getpeername() == name, c.getsockname())).encode()],
                     [os.open("/dev/zero", os.O_RDONLY)])
            os._exit(0)
        conn, peer = l.accept()
        text, fds, _, _ = recv_fds(conn, 100, 1)
        print(text, os.read(fds[0], 2), repr(peer), conn.getsockname() == name, credentials(conn) == (child, *ids))
        os.waitpid(child, 0)
        conn.close()
        l.close()
        show("closed", client, name, AF_UNIX, kind)
    print("mode", oct(os.stat("dir/s").st_mode))
    show("stale file", server, "dir/s", AF_UNIX)
    os.unlink("dir/s")

l = server("a", AF_UNIX, backlog=0)
os.rename("a", "b")
for name in "a", "dir", "b/c":
    show("connect " + name, client, name, AF_UNIX)
show("other type", client, "b", AF_UNIX, SOCK_SEQPACKET)
show("no directory", server, "missing/s", AF_UNIX)
show("listen unbound", socket(AF_UNIX).listen)
named = socket(AF_UNIX)
named.bind("me")
named.connect("b")
full = socket(AF_UNIX)
full.setblocking(False)
show("full", full.connect, "b")
full.setblocking(True)
later = threading.Timer(0.02, lambda: print("peer", l.accept()[1]))
later.start()
full.connect("b")
later.join()
l.accept()
show("connect twice", full.connect, "b")
auto = socket(AF_UNIX)
auto.bind("")
print("autobind", len(auto.getsockname()), credentials(auto))

for kind in SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET:
    a, b = socketpair(AF_UNIX, kind)
    b.setsockopt(SOL_SOCKET, SO_PASSCRED, 1)
    a.send(b"one")
    data, control, _, _ = b.recvmsg(10, 100)
    print(data, struct.unpack("3i", control[0][2]) == credentials(b) == (os.getpid(), *ids),
          a.getsockopt(SOL_SOCKET, SO_TYPE), repr(a.getsockname()), os.get_inheritable(a.fileno()))

l = server(abstract, AF_UNIX)
for number, s in enumerate([socketpair(), socketpair(AF_UNIX, SOCK_DGRAM), [client(abstract, AF_UNIX)], [socket(AF_UNIX)]]):
    s, name = s[0], f"late{number}"
    os.fchmod(s.fileno(), 0o751)
    print("bind", [outcome(s.bind, n) for n in ("missing/s", "me", name, "again")], s.getsockname(), oct(os.stat(name).st_mode),
          s.getsockopt(SOL_SOCKET, SO_TYPE), outcome(client, name, AF_UNIX) in ("ECONNREFUSED", "EPROTOTYPE"))
