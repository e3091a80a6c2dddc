"""tree.py show [times] [unlinked]: describe the tree in the working directory.
tree.py change SEED STEPS: make random changes to it."""

import ctypes
import os
import random
import shutil
import stat
import sys
import zlib

NAMES = [b"a", b"b", b"c", b"d", b".wh.a", b"x y", b"\xff\n\x1b", "é\"\\".encode(), b"-", b"t\t "]
TEXTS = [b"", b"host\n", b"one\ntwo\n", b"no end", b"\r\n\r\n", b"\0\1\2" * 50, b"\xff\xfe\n", b"--- a/x\n+++ b/x\n@@ -1 +1 @@\n"]


def walk(path=b"."):
    for entry in sorted(os.scandir(path), key=lambda e: e.name):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path)


def show(times, links):
    first_name = {}
    for path in (e.path for e in walk()):
        info = os.lstat(path)
        line = [path, stat.filemode(info.st_mode), info.st_uid, links and first_name.setdefault(info.st_ino, path)]
        if stat.S_ISLNK(info.st_mode):
            line.append(os.readlink(path))
        else:
            line += [(key, os.getxattr(path, key)) for key in sorted(os.listxattr(path)) if key.startswith("user.")]
        if stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                line.append((info.st_size, zlib.crc32(file.read())))
        print(*line, *[info.st_mtime_ns] * times)


def change(rng, steps):
    def old():
        return rng.choice(known).path

    def plain():
        return rng.choice([e.path for e in known if not e.is_symlink()])

    def new():
        return rng.choice([b"."] + [e.path for e in known if e.is_dir(follow_symlinks=False)]) + b"/" + rng.choice(NAMES)

    def write(path, flags, data):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flags, 0o644)
        os.write(fd, data)
        os.close(fd)

    def chmod(path):
        os.chmod(path, rng.choice([0o755, 0o700, 0o555] + ([0o1777] if os.path.isdir(path) else [0o644, 0o444])))

    operations = [
        lambda: write(new(), os.O_TRUNC, rng.choice(TEXTS)),
        lambda: write(old(), os.O_TRUNC, rng.choice(TEXTS)),
        lambda: write(old(), os.O_APPEND, rng.choice(TEXTS)),
        lambda: write(old(), 0, b""),
        lambda: os.truncate(plain(), rng.choice([0, 3, 70000])),
        lambda: os.mknod(new()),
        lambda: os.mkdir(new()),
        lambda: os.mkdir(new()),
        lambda: os.unlink(old()),
        lambda: shutil.rmtree(old()),
        lambda: os.rename(old(), new()),
        lambda: os.rename(old(), new()),
        lambda: os.rename(old(), old()),
        lambda: ctypes.CDLL(None).renameat2(-100, old(), -100, old(), 2),
        lambda: os.link(old(), new(), follow_symlinks=False),
        # No loops: git cannot put a directory in the place of one, even from a patch of its own.
        lambda: os.symlink(b"to " + rng.choice(NAMES), new()),
        lambda: chmod(plain()),
        lambda: os.utime(old(), ns=(0, rng.randrange(10**18)), follow_symlinks=False),
        lambda: os.setxattr(plain(), rng.choice(["user.one", "user.a=%3D"]), rng.choice([b"", b"\0\xff", b"host"])),
        lambda: os.removexattr(plain(), "user.one"),
    ]
    for step in range(steps):
        if step % 4 == 0:
            known = list(walk())
        try:
            rng.choice(operations)()
        except (OSError, IndexError):
            pass


if sys.argv[1] == "show":
    show("times" in sys.argv, "unlinked" not in sys.argv)
else:
    change(random.Random(int(sys.argv[2])), int(sys.argv[3]))
