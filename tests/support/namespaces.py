"""Applies a CDI file in plain namespaces, for where no container engine runs or one user id is too few."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

MULTIARCH = f"/usr/lib/{platform.machine()}-linux-gnu"
UNSHARE = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
DRIVER_FILE = re.compile(r"libcuda\.so|libcudadebugger|libnvcuvid|libnvidia-|nvidia$|nvidia-smi$")


@functools.cache
def why_no_namespaces():
    if os.geteuid() != 0:
        return "only root can"
    ended = subprocess.run([*UNSHARE, "--mount-proc", "true"], capture_output=True, text=True)
    return ended.stderr.strip() if ended.returncode else None


def require_namespaces():
    if reason := why_no_namespaces():
        pytest.skip(f"cannot make a container of plain namespaces: {reason}")


def new_mount(source, destination, kind="bind", *options):
    return {
        "hostPath": str(source),
        "containerPath": destination,
        "type": kind,
        "options": options or ["bind"],
    }


def edits_of(cdi_text: str, devices: list[str] | None = None) -> dict[str, list[Any]]:
    """The file's own edits and those of the devices with these full names, or of its only device."""
    file = json.loads(cdi_text)
    by_name = {f"{file['kind']}={device['name']}": device for device in file["devices"]}
    assert devices or len(by_name) == 1
    merged: dict[str, list[Any]] = {}
    for part in [file, *(by_name[name] for name in devices or by_name)]:
        for kind, edits in part.get("containerEdits", {}).items():
            merged.setdefault(kind, []).extend(edits)
    return merged


def in_engines_order(volumes, mounts, engine):
    """Docker mounts volumes last, and with --read-only appends "ro" to the other mounts."""
    if engine == "docker --read-only":
        mounts = [each | {"options": [*each["options"], "ro"]} for each in mounts]
    if engine.startswith("docker"):
        return [*mounts, *volumes]
    return sorted([*volumes, *mounts], key=lambda each: each["containerPath"].count("/"))


def container(image, cdi_text, uid=0, gid=0, env=None, volumes=(), own_pids=True, devices=None, engine=""):
    """The prefix that runs a command there, with a read-only root. `env`, if given, is all that it gets."""
    edits = edits_of(cdi_text, devices)
    nodes = [
        "/dev/null",
        "/dev/zero",
        "/dev/urandom",
        *(node["path"] for node in edits.get("deviceNodes", [])),
    ]
    config = {
        "root": {"path": str(Path(image).resolve())},
        "process": {"user": {"uid": uid, "gid": gid}, "env": edits["env"] if env is None else env},
        "mounts": [
            new_mount("proc", "/proc", "proc", "nosuid"),
            new_mount("/sys", "/sys", "bind", "rbind"),
            new_mount("tmpfs", "/dev", "tmpfs", "mode=755"),
            new_mount("tmpfs", "/dev/shm", "tmpfs", "mode=1777"),
            *(new_mount(node, node) for node in nodes),
            *in_engines_order(volumes, edits["mounts"], engine),
        ],
        "hooks": edits["hooks"],
    }
    config["mounts"] = [each | {"destination": each["containerPath"]} for each in config["mounts"]]
    bundle = tempfile.mkdtemp(dir=Path(image).parent)
    Path(bundle, "config.json").write_text(json.dumps(config))
    unshare = [word for word in UNSHARE if own_pids or word != "--pid"]
    return [*unshare, sys.executable, str(Path(__file__).with_name("oci_runtime.py")), bundle]


def image_of_this_machine(image):
    """Makes an image of links to all that this machine has but the driver. Returns its volume."""
    real_folders = ["/", "/etc", "/usr", "/usr/bin", "/usr/lib", MULTIARCH, "/usr/local", "/var"]
    left_out = ["/dev", "/proc", "/sys", "/var/tmp", "/host", "/etc/ld.so.cache", "/etc/ld.so.preload"]
    for folder in real_folders:
        (image / folder[1:]).mkdir()
        for entry in os.scandir(folder) if os.path.isdir(folder) else ():
            if entry.path not in real_folders + left_out and not DRIVER_FILE.match(entry.name):
                target = os.readlink(entry) if entry.is_symlink() else f"/host{entry.path}"
                (image / entry.path[1:]).symlink_to(target)
    shutil.copy("/etc/ld.so.cache", image / "etc")
    return new_mount("/", "/host", "bind", "rbind")
