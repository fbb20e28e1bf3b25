"""As much of an OCI runtime as a CDI file needs. It is run in new mount and PID namespaces.

Usage: oci_runtime.py BUNDLE COMMAND...
"""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

FLAGS = {"ro": 1, "nosuid": 2, "nodev": 4, "remount": 32, "bind": 4096, "rbind": 4096 | 16384}
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind, options):
    flags = ctypes.c_ulong(sum(FLAGS.get(option, 0) for option in set(options)))
    data = ",".join(option for option in options if "=" in option)
    if libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, data.encode()) != 0:
        sys.exit(f"cannot mount {source} on {target}: {os.strerror(ctypes.get_errno())}")


def add(root, source, destination, kind, options):
    target = root / destination.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.resolve().is_relative_to(root):
        sys.exit(f"{destination} leads out of the image")
    if not target.exists():
        target.touch() if kind == "bind" and not os.path.isdir(source) else target.mkdir()
    mount(source, target, kind, [option for option in options if option != "ro"])
    if kind == "bind" and "ro" in options:
        mount("", target, "", ["remount", *options])


def main():
    bundle, command = sys.argv[1], sys.argv[2:]
    config = json.loads(Path(bundle, "config.json").read_text())
    root, process = Path(config["root"]["path"]), config["process"]
    os.umask(0o022)
    mount(root, root, "bind", ["bind"])
    for each in config["mounts"]:
        add(root, each["hostPath"], each["destination"], each["type"], each["options"])
    os.chdir(root)
    for hook in config["hooks"]:
        state = json.dumps({"bundle": bundle}).encode()
        if status := subprocess.run(hook["args"], executable=hook["path"], input=state, env={}).returncode:
            sys.exit(status)
    os.chroot(root)
    late = [
        each["destination"]
        for each in config["mounts"]
        if each["type"] == "tmpfs" and "ro" in each["options"]
    ]
    for path in [*late, "/"]:
        mount("", path, "", ["remount", "bind", "ro"])
    os.setgroups([])
    os.setgid(process["user"]["gid"])
    os.setuid(process["user"]["uid"])
    os.execve(command[0], command, dict(entry.split("=", 1) for entry in process["env"]))


if __name__ == "__main__":
    main()
