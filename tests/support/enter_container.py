"""Runs a command with other files at fixed paths, in a mount namespace of its own. Nothing outside changes.

python enter_container.py PLAN COMMAND..., where the plan is JSON; see gpu_manager.py.
"""

import ctypes
import json
import os
import sys

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
LIBC = ctypes.CDLL(None, use_errno=True)


def mount(source, target, flags, kind=None):
    if LIBC.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None):
        sys.exit(f"cannot mount {target}: {os.strerror(ctypes.get_errno())}")


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def unshare():
    uid, gid = os.geteuid(), os.getegid()
    if LIBC.unshare(NEW_MOUNTS):
        if LIBC.unshare(NEW_MOUNTS | NEW_USERS):
            sys.exit(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
        write("/proc/self/setgroups", "deny")
        write("/proc/self/uid_map", f"0 {uid} 1")
        write("/proc/self/gid_map", f"0 {gid} 1")
    mount("none", "/", RECURSIVE | PRIVATE)


def make_mount_point(path, staging):
    """Covers the nearest folder that exists with one in memory, which has the same entries and this path."""
    if os.path.exists(path):
        return
    parent = path
    while not os.path.exists(parent):
        parent = os.path.dirname(parent)
    mount("none", staging, 0, b"tmpfs")
    for entry in os.scandir(parent):
        twin = os.path.join(staging, entry.name)
        if entry.is_symlink():
            os.symlink(os.readlink(entry), twin)
            continue
        if entry.is_dir():
            os.mkdir(twin)
        else:
            write(twin, "")
        mount(entry.path, twin, BIND | RECURSIVE)
    os.makedirs(os.path.join(staging, os.path.relpath(path, parent)))
    mount(staging, parent, BIND | RECURSIVE)


def make_read_only(path):
    # With BIND it concerns this namespace's mount alone. A user namespace may not drop the other flags.
    kept = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount("none", path, REMOUNT | BIND | READ_ONLY | kept)


def main():
    plan = json.loads(sys.argv[1])
    unshare()
    for target, source in plan["mounts"].items():
        # /proc/self is this process, which the command replaces.
        make_mount_point(target, plan["staging"])
        mount(source, target, BIND | RECURSIVE)
    for path in plan["read_only"]:
        make_read_only(path)
    os.execvpe(sys.argv[2], sys.argv[2:], {**os.environ, **plan["env"]})


if __name__ == "__main__":
    main()
