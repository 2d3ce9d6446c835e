"""The parent of one process tree, which outlives every process in it and nothing else.

On Linux it is a subreaper: whatever the tree orphans becomes its child, whichever session or
environment that process has. macOS has no such thing, so there it remembers snapshots of the
descendants.

A run may wait for it to start, under `python -I -S`. So it imports only C modules: `os`, `signal`
and `ctypes`, which wrap them, would double that time. A resident host saves even that, by having
each keeper forked from a nursery.

It talks to its owner over one socket. In: the order's length with the descriptors, the order, then
`T` (terminate) or `K` (kill). Out: the lines `pid N` (or `errno N`, or `nocwd N`), `time T` with
`exit N`, and `done`. An owner that runs through an upgrade starts the new keeper, so lines may be
added but not changed. When the command exits, or the socket closes because the owner died, it ends
the rest of the tree by itself.
"""

import _ctypes
import _signal as signal  # type: ignore[import-not-found]
import _socket
import errno
import marshal
import posix as os
import select
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
LEFTOVER_GRACE_SECONDS = 2.0
SNAPSHOT_SECONDS = 0.5
KILL_ROUND_SECONDS = 0.02
MAX_DESCRIPTORS = 64
IS_LINUX = sys.platform == "linux"


def process_table() -> dict[int, tuple[int, str]]:
    """Every process's parent and start time. With the pid, the start time tells it from a successor."""
    table = {}
    if IS_LINUX:
        for name in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    fields = file.read().rpartition(b")")[2].split()
                table[int(name)] = (int(fields[1]), fields[19].decode())
            except (OSError, IndexError):
                continue
    else:
        from subprocess import PIPE, Popen

        lister = Popen(["/bin/ps", "-axo", "pid=,ppid=,lstart="], stdout=PIPE, text=True)
        for pid, parent, *start in map(str.split, lister.communicate()[0].splitlines()):
            table[int(pid)] = (int(parent), " ".join(start))
        table.pop(lister.pid, None)
    return table


class Keeper:
    def __init__(self, owner: int, child: int, grace: float) -> None:
        self.owner = owner
        self.child = child
        self.grace = min(grace, LEFTOVER_GRACE_SECONDS)
        self.owner_is_alive = True
        self.kill_at = float("inf")
        self.known: dict[int, str] = {}

    def watch(self, wakeups: int) -> None:
        while self.reap() or (not IS_LINUX and self.descendants()):
            if not self.child:
                self.wind_down()
            remaining = self.kill_at - time.monotonic()
            if remaining <= 0:
                self.signal_all(signal.SIGKILL)
            if not IS_LINUX:
                self.descendants()
            timeout = min(max(remaining, KILL_ROUND_SECONDS), 3600 if IS_LINUX else SNAPSHOT_SECONDS)
            sources = [wakeups, self.owner] if self.owner_is_alive else [wakeups]
            ready = select.select(sources, [], [], timeout)[0]
            if wakeups in ready and signal.SIGTERM in os.read(wakeups, 4096):
                self.wind_down()
            if self.owner in ready:
                self.obey()

    def obey(self) -> None:
        try:
            order = os.read(self.owner, 1)
        except OSError:
            order = b""
        if order == b"T":
            self.signal_all(signal.SIGTERM)
        elif order == b"K":
            self.kill_at = 0
        else:
            self.owner_is_alive = False
            self.wind_down()

    def wind_down(self) -> None:
        if self.kill_at == float("inf"):
            self.kill_at = time.monotonic() + self.grace
            self.signal_all(signal.SIGTERM)

    def reap(self) -> bool:
        """Collect the children that have exited, and say whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.child:
                self.child = 0
                tell(self.owner, f"time {time.time()}\nexit {os.waitstatus_to_exitcode(status)}")

    def descendants(self) -> list[int]:
        table = process_table()
        children: dict[int, list[int]] = {}
        for pid, (parent, _) in table.items():
            children.setdefault(parent, []).append(pid)
        remembered = [pid for pid, start in self.known.items() if pid in table and table[pid][1] == start]
        self.known = {}
        pending = children.get(os.getpid(), []) + remembered
        while pending:
            if (pid := pending.pop()) not in self.known:
                self.known[pid] = table[pid][1]
                pending += children.get(pid, [])
        return list(self.known)

    def signal_all(self, number: int) -> None:
        for pid in self.descendants():
            try:
                os.kill(pid, number)
            except OSError:
                continue


def tell(owner: int, line: str) -> None:
    try:
        os.write(owner, f"{line}\n".encode())
    except OSError:
        return


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def become_subreaper() -> None:
    prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
    _ctypes.call_function(prctl, (PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def listen_for_signals() -> int:
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return readable


def read_exactly(descriptor: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(descriptor, size - len(data)) or sys.exit(1)
    return data


def receive(descriptor: int, size: int) -> tuple[bytes, list[int]]:
    """A few bytes and the descriptors that came with them. Exits if the sender has gone."""
    channel = _socket.socket(fileno=descriptor)
    data, attached, _, _ = channel.recvmsg(size, _socket.CMSG_SPACE(4 * MAX_DESCRIPTORS))
    channel.detach()
    descriptors = [each for _, _, packed in attached for each in memoryview(packed).cast("i")]
    for each in descriptors:
        os.set_inheritable(each, False)
    return data or sys.exit(0), descriptors


def start(owner: int, argv: list[str], env: dict[str, str], cwd: str, streams: list[int]) -> int:
    """The command's pid, or 0."""
    failure = "nocwd"
    try:
        os.chdir(cwd)
        failure = "errno"
        child = os.posix_spawn(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except (OSError, ValueError) as error:
        tell(owner, f"{failure} {getattr(error, 'errno', errno.EINVAL)}")
        return 0
    tell(owner, f"pid {child}")
    return child


def main(inherited: int) -> None:
    # The copy is not passed on, and has a low number: a busy host's can be past the 1,024 that `select` takes.
    owner = os.dup(inherited)
    os.close(inherited)
    if IS_LINUX:
        become_subreaper()
    size, descriptors = receive(owner, 4)
    streams, keep_open = descriptors[:3], descriptors[3:]
    argv, env, cwd, grace, run_files = marshal.loads(read_exactly(owner, int.from_bytes(size)))
    wakeups = listen_for_signals()
    child = start(owner, argv, env, cwd, streams)
    # The owner must see the pipes close with the tree, not with us.
    for descriptor in streams:
        os.close(descriptor)
    if child:
        Keeper(owner, child, grace).watch(wakeups)
        # Even if the owner seems alive: a dying process may close the tree's stdin before our socket.
        for path in run_files:
            remove(path)
    for descriptor in keep_open:
        os.close(descriptor)
    tell(owner, "done")
    os.close(owner)  # An exit would close it only after freeing our memory.
    os._exit(0)


def nursery(host: int) -> None:
    """Fork a keeper for each socket that the host sends. No order passes through here, and so no secret."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        for owner in receive(host, 1)[1]:
            try:
                is_keeper = os.fork() == 0
            except OSError as error:
                is_keeper = False
                tell(owner, f"errno {error.errno}")
            if is_keeper:
                os.close(host)
                os.setsid()
                main(owner)
            os.close(owner)
