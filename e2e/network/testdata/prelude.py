import array, errno, os, select, signal, struct, sys, threading, time
from socket import *


def outcome(f, *args):
    """What f returns, or the name of its error."""
    try:
        return f(*args)
    except gaierror:
        return "unresolved"
    except OSError as e:
        return errno.errorcode.get(e.errno, "timeout")


def show(label, f, *args):
    print(label, outcome(f, *args))


def fetch(host, port):
    def get():
        with create_connection((host, port), 30) as s:
            return s.recv(5).decode()
    return outcome(get)


def server(address, family=AF_INET, kind=SOCK_STREAM, backlog=16, options=()):
    s = socket(family, kind)
    for option in options:
        s.setsockopt(*option)
    s.bind(address)
    s.listen(backlog)
    return s


def client(address, family=AF_INET, kind=SOCK_STREAM):
    s = socket(family, kind)
    s.connect(address)
    return s


def serve(listener, text):
    while True:
        with listener.accept()[0] as conn:
            conn.sendall(text.encode())


def libc(name, *args):
    """Calls libc, which unlike Python does not retry after a signal."""
    import ctypes
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args) < 0:
        return errno.errorcode[ctypes.get_errno()]
    return "ok"


def raw_address(address):
    return struct.pack("=H", AF_INET) + struct.pack("!H4s8x", address[1], inet_aton(address[0]))


