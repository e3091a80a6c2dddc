"""Checks that system calls, /proc and psutil tell one story. It holds natively too."""
import os
import signal
import sys
import threading
import time

import psutil


def stat(pid):
    with open(f"/proc/{pid}/stat") as f:
        head, _, tail = f.read().rpartition(")")
    return [head.split()[0], None] + tail.split()


def status(pid):
    with open(f"/proc/{pid}/status") as f:
        return {key: value.strip() for key, _, value in (line.partition(":") for line in f)}


def agree(pid, parent):
    want = [pid, parent, os.getpgid(pid), os.getsid(pid)]
    fields, lines = stat(pid), status(pid)
    assert [int(fields[i]) for i in (0, 3, 4, 5)] == want, (fields, want)
    assert [int(lines[key]) for key in ("Pid", "PPid", "NSpgid", "NSsid")] == want, (lines, want)
    assert lines["TracerPid"] == "0" and lines["NSpid"] == lines["Tgid"] == str(pid), lines
    assert pid in psutil.pids() and psutil.Process(pid).ppid() == parent


def until(done):
    while not done():
        time.sleep(0.002)


def spawn(first=lambda: None):
    r, w = os.pipe()
    if (pid := os.fork()) == 0:
        first()
        os.close(w)
        time.sleep(60)
        os._exit(0)
    os.close(w)
    os.read(r, 1)
    os.close(r)
    return pid


me = os.getpid()
assert os.readlink("/proc/self") == str(me)
agree(me, os.getppid())


def in_thread():
    tid = threading.get_native_id()
    seen.append(os.readlink("/proc/thread-self") == f"{me}/task/{tid}")
    seen.append(sorted(map(int, os.listdir("/proc/self/task"))) == sorted([me, tid]))
    seen.append(os.stat("/proc/self/task").st_nlink == 4)
    seen.append(status(f"{me}/task/{tid}")["Pid"] == status(tid)["Pid"] == stat(f"self/task/{tid}")[0] == str(tid))
    seen.append(str(tid) not in os.listdir("/proc"))


seen = []
thread = threading.Thread(target=in_thread)
thread.start()
thread.join()
assert seen == [True] * 5, seen
until(lambda: len(os.listdir("/proc/self/task")) == 1)

session, leader = spawn(os.setsid), spawn(os.setpgrp)
member = spawn(lambda: os.setpgid(0, leader))
for child in session, leader, member:
    agree(child, me)
assert os.getsid(session) == session and os.getpgid(member) == leader
assert sorted(p.pid for p in psutil.Process().children()) == sorted([session, leader, member])
assert not os.path.exists(f"/proc/self/task/{member}")
if os.path.exists("/proc/thread-self/children"):
    with open("/proc/thread-self/children") as f:
        assert sorted(map(int, f.read().split())) == sorted([session, leader, member])

# A zombie is there until it is waited for, and a group outlasts its leader.
os.kill(leader, signal.SIGKILL)
os.waitid(os.P_PID, leader, os.WEXITED | os.WNOWAIT)
assert psutil.Process(leader).status() == psutil.STATUS_ZOMBIE
agree(leader, me)
os.kill(leader, 0)
assert os.waitpid(leader, 0) == (leader, signal.SIGKILL)
assert not os.path.exists(f"/proc/{leader}") and not psutil.pid_exists(leader)
agree(member, me)

os.killpg(leader, signal.SIGSTOP)
assert os.WIFSTOPPED(os.waitpid(member, os.WUNTRACED)[1])
until(lambda: stat(member)[2] == status(member)["State"][0] in sys.argv[1])
os.killpg(leader, signal.SIGKILL)
os.waitid(os.P_PID, member, os.WEXITED | os.WNOWAIT)
os.killpg(leader, 0)
assert os.waitpid(-leader, 0) == (member, signal.SIGKILL)

pidfd = os.pidfd_open(session)
with open(f"/proc/self/fdinfo/{pidfd}") as f:
    assert f"Pid:\t{session}\n" in f.read()
signal.pidfd_send_signal(pidfd, signal.SIGTERM)
assert os.waitid(os.P_PIDFD, pidfd, os.WEXITED).si_pid == session

# A directory of /proc serves as a pidfd, and killall relies on it.
child = spawn()
directory = os.open(f"/proc/{child}", os.O_RDONLY)
signal.pidfd_send_signal(directory, signal.SIGTERM)
assert os.waitpid(child, 0)[1] == signal.SIGTERM
try:
    signal.pidfd_send_signal(directory, 0)
    raise AssertionError("it is still there")
except ProcessLookupError:
    pass

# kill(0) reaches the caller's group and no further.
bystander = spawn()
sender = spawn(lambda: (os.setpgrp(), spawn(), os.kill(0, signal.SIGTERM)))
assert os.waitpid(sender, 0)[1] == signal.SIGTERM
os.kill(bystander, signal.SIGKILL)
assert os.waitpid(bystander, 0)[1] == signal.SIGKILL
print("agreed")
