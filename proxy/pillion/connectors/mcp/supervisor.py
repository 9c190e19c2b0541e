"""A script that runs a local MCP server confined, and ends all that the server started when it or the sidecar ends.

It runs in a Python of its own and imports only the standard library, because the sidecar's threads make it unsafe to
do this between fork and exec.
"""

import ctypes
import json
import os
import signal
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_SET_PARENT_DEATH_SIGNAL, _DROP_CAPABILITY, _SET_SUBREAPER, _NO_NEW_PRIVILEGES = 1, 24, 36, 38
_NEW_USER_AND_MOUNTS, _BIND, _RECURSIVE = 0x10020000, 0x1000, 0x4000
_MOUNT_SETATTR, _READ_ONLY, _NO_DEVICES = 442, 1, 4
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_READ_FOLDER, _READ, _OF_A_FILE, _SIGNALS = 8, 1 | 4 | 8, 1 | 2 | 4 | 1 << 14, 2
_GRACE = 1


def _call(function: Any, *arguments: Any) -> int:
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(function(*values))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _bind(source: Path, target: Path, attributes: int = 0) -> None:
    _call(_libc.mount, bytes(source), bytes(target), None, _BIND | _RECURSIVE, None)
    if attributes:
        _call(_libc.syscall, _MOUNT_SETATTR, -100, bytes(target), 0x8000, struct.pack("4Q", attributes, 0, 0, 0), 32)


def _in_namespaces(hidden: list[Path], read_only: list[Path]) -> None:
    """Covers paths in a mount namespace of its own. Everything else stays as it is."""
    user, group, here = os.getuid(), os.getgid(), Path.cwd()
    _call(_libc.unshare, _NEW_USER_AND_MOUNTS)
    for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
        Path("/proc/self", name).write_text(text)
    # A mount point cannot be renamed, so no folder above the rules can be swapped for another.
    for folder in sorted({parent for each in (*hidden, *read_only) for parent in each.parents[:-1]}):
        _bind(folder, folder)
    for path in read_only:
        _bind(path, path, _READ_ONLY)
    for path in sorted(hidden, reverse=True):
        if path.is_dir():
            _call(_libc.mount, b"none", bytes(path), b"tmpfs", _READ_ONLY, b"mode=000")
        else:
            _bind(Path(os.devnull), path, _READ_ONLY | _NO_DEVICES)
    os.chdir(here)  # it still stood below the new mounts
    with suppress(OSError):
        _restrict(0, [])


def _under_landlock(hidden: list[Path], read_only: list[Path]) -> None:
    """Allows all but the paths. Landlock can only allow, so a folder above one of them can be listed and no more."""
    version = _call(_libc.syscall, _LANDLOCK_CREATE, None, 0, 1)
    everything, above = (
        (1 << min(12 + version, 15)) - 1,
        {parent for each in (*hidden, *read_only) for parent in each.parents},
    )

    def allowed(path: Path, rights: int) -> Iterator[tuple[Path, int]]:
        rights = _READ if path in read_only else rights
        if path in above and path not in hidden:
            yield path, _READ_FOLDER
            with suppress(OSError):
                yield from (rule for each in path.iterdir() if not each.is_symlink() for rule in allowed(each, rights))
        elif path not in hidden:
            yield path, rights

    _restrict(everything, list(allowed(Path("/"), everything)))


def _restrict(handled: int, rules: list[tuple[Path, int]]) -> None:
    """Enters a Landlock domain. From there, it can neither inspect nor, since Linux 6.12, signal a process outside."""
    scoped = _SIGNALS if _call(_libc.syscall, _LANDLOCK_CREATE, None, 0, 1) >= 6 else 0
    ruleset = _call(_libc.syscall, _LANDLOCK_CREATE, struct.pack("3Q", handled, 0, scoped), 24, 0)
    for path, rights in rules:
        with suppress(OSError):  # it has gone, or is of a kind that takes no rule
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                own = rights if path.is_dir() else rights & _OF_A_FILE
                _call(_libc.syscall, _LANDLOCK_ADD, ruleset, 1, struct.pack("=Qi", own, descriptor), 0)
            finally:
                os.close(descriptor)
    _call(_libc.syscall, _LANDLOCK_RESTRICT, ruleset, 0)


def _become_the_server(about: dict[str, Any], command: list[str]) -> None:
    if method := about["method"]:
        _call(_libc.prctl, _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        hidden, read_only = (
            [path for each in about[key] if os.access(path := Path(each), os.F_OK)] for key in ("hidden", "read_only")
        )
        (_in_namespaces if method == "namespaces" else _under_landlock)(hidden, read_only)
        for capability in range(64):  # or a server that runs as root could undo the mounts
            _libc.prctl(_DROP_CAPABILITY, capability, 0, 0, 0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if command:
        os.execvpe(command[0], command, {name: os.environ[name] for name in about["variables"]})


def _children() -> list[int]:
    """Lists this process's children. As their subreaper, it inherits each orphan below it."""
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            found += [int(status.parent.name)] * (
                int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid()
            )
    return found


def _wait_for(server: int) -> int:
    """Returns the server's exit status, or 1 if this process is told to stop and the server does not end in time."""
    deadline, signals = None, {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    while (
        received := signal.sigtimedwait(signals, max(deadline - time.monotonic(), 0))
        if deadline
        else signal.sigwaitinfo(signals)
    ):
        if received.si_signo != signal.SIGCHLD and not deadline:
            deadline = time.monotonic() + _GRACE
            os.kill(server, signal.SIGTERM)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == server:
                return int(bool(ended[1]))
    return 1


def main() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    _call(_libc.prctl, _SET_SUBREAPER, 1, 0, 0, 0)
    _call(_libc.prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGTERM, 0, 0, 0)
    if not (server := os.fork()):
        _become_the_server(json.loads(sys.argv[1]), sys.argv[2:])
        return 0
    os.closerange(0, 2)  # so that the sidecar sees the server's end of its output
    status = _wait_for(server)
    while children := _children():
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return status


if __name__ == "__main__":
    sys.exit(main())
