"""Apply random file operations under ./top, and print what each one did.

Usage: fileops.py SEED STEPS

The choices depend only on the seed and on earlier results, so two file systems
that behave alike print the same lines.
"""

import ctypes
import errno
import os
import random
import stat
import sys

TOP = os.path.abspath(b"top")
NAMES = [b"a", b"b", b"c", b"d", b"e", b"\xff\xfe", b".wh.a", b"x y"]
ATTRIBUTES = [] if "NO_XATTRS" in os.environ else [b"user.one", b"user.two"]
SHOWN = ("user.",) if ATTRIBUTES else ()
AT_FDCWD, RENAME_NOREPLACE, RENAME_EXCHANGE = -100, 1, 2
OLD = 1_300_000_000  # Times that the fixture or utime set are before this.

libc = ctypes.CDLL(None, use_errno=True)
rng = random.Random(int(sys.argv[1]))
known = []  # Paths that existed lately.
dirs = []  # Open descriptors of directories,
files = []  # and of anything.
said = []  # The arguments of the operation under way.


class Skip(Exception):
    """The chosen operation is not to be tried."""


def chance(p):
    return rng.random() < p


def pick(label, choices):
    choice = rng.choice(choices)
    said.append(f"{label}={choice:#o}" if label in ("mode", "flags") else f"{label}={choice!r}")
    return choice


def walk(path):
    yield path
    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in sorted(os.listdir(path)):
                yield from walk(path + b"/" + name)
    except PermissionError:
        pass


def directory(fd):
    return os.readlink(b"/proc/self/cwd" if fd is None else b"/proc/self/fd/%d" % fd)


def entry(fd, path):
    """The whole name of a directory entry, which may itself be a link."""
    parent, name = os.path.split(os.path.join(directory(fd), path).rstrip(b"/"))
    return os.path.join(os.path.realpath(parent), name)


def place(new=0.15, top=True):
    """Choose a directory descriptor, or None, and a path from there."""
    fd = rng.choice(dirs) if dirs and chance(0.3) else None
    base = directory(fd)
    path = rng.choice(known)
    if chance(new):
        path = (path if chance(0.1) or os.path.isdir(path) else os.path.dirname(path)) + b"/" + rng.choice(NAMES)
    if base.endswith(b" (deleted)"):
        if chance(0.3):
            said.append(f"in deleted {base.replace(TOP, b'')!r}")
            return fd, pick("path", NAMES)
    elif chance(0.8):
        path = os.path.relpath(path, base)
    if chance(0.2):
        path += rng.choice([b"/", b"/", b"//", b"/.", b"/..", b"/./" + rng.choice(NAMES), b"/../" + rng.choice(NAMES)])
    real = os.path.realpath(os.path.join(base, path))
    if not (real.startswith(TOP + b"/") or top and real == TOP):
        raise Skip  # The native run has nothing else to confine it.
    if chance(0.01):
        path = rng.choice([b"", b"n" * 256])
    said.append(f"{'cwd' if fd is None else 'fd'}:{base.replace(TOP, b'TOP')!r} {path.replace(TOP, b'TOP')!r}")
    return fd, path


def plain(**options):
    """Choose a path for a call that takes no directory descriptor."""
    fd, path = place(**options)
    return path if fd is None or path[:1] in (b"/", b"") else b"/proc/self/fd/%d/%s" % (fd, path)


def describe(info):
    text = f"{stat.filemode(info.st_mode)} mtime={info.st_mtime_ns if info.st_mtime < OLD else 'recent'}"
    if stat.S_ISDIR(info.st_mode):  # Its size and links depend on the file system.
        return text
    return f"{text} links={info.st_nlink} size={info.st_size}"


def keep(pool, fd):
    pool.append(fd)
    if len(pool) > 4:
        os.close(pool.pop(0))


def held():
    if not files:
        raise Skip
    return pick("fd", files)


def op_open():
    fd, path = place(new=0.4)
    flags = rng.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR])
    for flag, p in (os.O_CREAT, 0.5), (os.O_EXCL, 0.15), (os.O_TRUNC, 0.15), (os.O_APPEND, 0.3), (os.O_NOFOLLOW, 0.15):
        flags |= flag * chance(p)
    if not flags & os.O_CREAT and chance(0.1):
        flags |= os.O_DIRECTORY
    opened = os.open(path, pick("flags", [flags]), pick("mode", [0o666, 0o600, 0o755, 0o444]), dir_fd=fd)
    if os.path.samestat(os.fstat(opened), os.stat(TOP)):
        return os.close(opened)  # A chmod of it would end the run.
    keep(files, opened)
    return opened, flags & os.O_ACCMODE and os.write(opened, rng.randbytes(3).hex().encode())


def op_opendir():
    fd, path = place()
    keep(dirs, os.open(path, pick("flags", [os.O_DIRECTORY, os.O_DIRECTORY | os.O_PATH]), dir_fd=fd))


def op_cat():
    with open(plain(), "rb") as file:
        return file.read()


def op_read():
    return os.read(held(), 5)


def op_write():
    return os.write(held(), rng.randbytes(2).hex().encode())


def op_fstat():
    return describe(os.fstat(held()))


def op_ftruncate():
    os.ftruncate(held(), pick("size", [0, 2, 30]))


def op_fchmod():
    os.fchmod(held(), pick("mode", [0o700, 0o755]))


def op_truncate():
    os.truncate(plain(), pick("size", [0, 3, 20]))


def op_mkdir():
    fd, path = place(new=0.9)
    os.mkdir(path, pick("mode", [0o777, 0o700]), dir_fd=fd)


def op_rmdir():
    fd, path = place()
    os.rmdir(path, dir_fd=fd)


def op_unlink():
    fd, path = place()
    os.unlink(path, dir_fd=fd)


def op_rename():
    (old_fd, old), (new_fd, new) = place(), place(new=0.5)
    flags = pick("flags", [0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE])
    if old.endswith(b"/") or new.endswith(b"/"):
        # Kernels differ on whether they object first to the slash or to the nesting.
        ends = sorted(entry(fd, path) + b"/" for fd, path in ((old_fd, old), (new_fd, new)))
        if ends[1].startswith(ends[0]):
            raise Skip
    if not flags:
        os.rename(old, new, src_dir_fd=old_fd, dst_dir_fd=new_fd)
    elif libc.renameat2(old_fd or AT_FDCWD, old, new_fd or AT_FDCWD, new, flags) < 0:
        raise OSError(ctypes.get_errno(), "renameat2")


def op_link():
    (old_fd, old), (new_fd, new) = place(), place(new=0.9)
    os.link(old, new, src_dir_fd=old_fd, dst_dir_fd=new_fd, follow_symlinks=pick("follow", [False, True]))


def op_symlink():
    fd, path = place(new=0.9)
    target = rng.choice([b"", b"", b"../", b"./", b"a/", TOP + b"/"]) + rng.choice(NAMES) + rng.choice([b"", b"", b"", b"/"])
    said.append(repr(target.replace(TOP, b"TOP")))
    os.symlink(target, path, dir_fd=fd)


def op_readlink():
    fd, path = place()
    return os.readlink(path, dir_fd=fd).replace(TOP, b"TOP")


def op_stat():
    fd, path = place()
    return describe(os.stat(path, dir_fd=fd, follow_symlinks=pick("follow", [False, True])))


def op_access():
    fd, path = place()
    if libc.faccessat(fd or AT_FDCWD, path, pick("mode", [os.F_OK, os.R_OK, os.W_OK, os.X_OK]), 0) < 0:
        raise OSError(ctypes.get_errno(), "faccessat")


def op_chmod():
    fd, path = place(top=False)
    os.chmod(path, pick("mode", [0o755, 0o755, 0o700, 0o1777, 0o750, 0o555, 0o644, 0o300]), dir_fd=fd)


def op_utime():
    fd, path = place()
    when = rng.randrange(OLD * 10**9)
    os.utime(path, ns=(when, when), dir_fd=fd, follow_symlinks=pick("follow", [False, True]))


def op_setxattr():
    flags = pick("flags", [0, 0, os.XATTR_CREATE, os.XATTR_REPLACE])
    os.setxattr(plain(), pick("name", ATTRIBUTES), rng.randbytes(2), flags, follow_symlinks=pick("follow", [False, True]))


def op_getxattr():
    return os.getxattr(plain(), pick("name", ATTRIBUTES))


def op_removexattr():
    os.removexattr(plain(), pick("name", ATTRIBUTES))


def op_chdir():
    if dirs and chance(0.3):
        os.fchdir(pick("fd", dirs))
    else:
        os.chdir(plain())
    return os.getcwdb().replace(TOP, b"TOP")


def op_list():
    with os.scandir(pick("fd", dirs) if dirs and chance(0.3) else plain()) as entries:
        return sorted((os.fsencode(e.name), e.is_dir(follow_symlinks=False), e.is_symlink()) for e in entries)


def dump():
    first_name = {}
    for path in walk(TOP):
        info = os.lstat(path)
        name = path.replace(TOP, b"TOP")
        line = [name, describe(info), first_name.setdefault((info.st_dev, info.st_ino), name)]
        if stat.S_ISLNK(info.st_mode):
            line.append(os.readlink(path).replace(TOP, b"TOP"))
        else:
            os.chmod(path, 0o700)
            line += [(key, os.getxattr(path, key)) for key in sorted(os.listxattr(path)) if key.startswith(SHOWN)]
        if stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                line.append(file.read())
        print("end", *line)


def main():
    operations = [value for name, value in sorted(globals().items()) if name.startswith("op_")]
    operations += [op_open, op_open, op_mkdir, op_rename, op_rename, op_rename, op_rmdir, op_unlink, op_stat]
    operations = [each for each in operations if ATTRIBUTES or "xattr" not in each.__name__]
    os.closerange(3, 1024)  # What was inherited would shift the numbers.
    os.chdir(TOP)
    for step in range(int(sys.argv[2])):
        if step % 10 == 0:
            known[:] = walk(TOP)
        operation = rng.choice(operations)
        said.clear()
        try:
            outcome = f"ok {operation()!r}"
        except Skip:
            continue
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        print(step, operation.__name__[3:], *said, "->", outcome)
    dump()


main()
