"""A node as gpu-manager sets it up, with a stand-in for gpu-client, on the simulated or the real driver."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NAMES = ["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so"]
POD_UID = "27882189-b4d9-11e9-b287-ec0d9ae89a20"
ENTER = [sys.executable, "-IS", str(Path(__file__).with_name("enter_container.py"))]

# It notes its arguments, and as the manager does, writes the container's file unless that exists.
CLIENT = """#!/bin/sh
PATH=/usr/bin:/bin
umask 0
for word; do line="$line[$word]"; done
echo "$line" >>{node}/registrations
own={node}/pods/$6/$8
[ "$7" = --cont-id ] && [ ! -e $own/vcuda.config ] || exit 0
mkdir -p $own && cp {node}/configs/$8 $own/$$ && mv -f $own/$$ $own/vcuda.config
"""


def vcuda_config(memory=1 << 30, request=30, limit=None, enable=1, pod=POD_UID, name="main", bus=""):
    """With a limit, the container is elastic."""
    fields = [pod.encode(), limit or 0, name.encode(), bus.encode(), memory, request, limit is None, 580, 65]
    return struct.pack("<48si4044x4096s16sQiiiii4x", *fields, enable)


def folder(path, mode=0o755):
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(mode)
    return path


@functools.cache
def why_no_namespaces():
    with tempfile.TemporaryDirectory() as name:
        plan = {"mounts": {"/etc/vcuda": name}, "staging": name, "read_only": [], "env": {}}
        probe = subprocess.run([*ENTER, json.dumps(plan), "true"], capture_output=True, text=True)
    return probe.stderr if probe.returncode else None


def simulated_driver(build_dir):
    return {f"{name[:-2]}.580.65.06": build_dir / "lib/aliquot/sim" / name for name in NAMES[::2]}


def real_driver():
    """The two libraries that the loader chooses, by their versioned names."""
    program = f"import ctypes; [*map(ctypes.CDLL, {NAMES[::2]})]; print(open('/proc/self/maps').read())"
    words = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    paths = {Path(word) for word in words.split() if Path(word).name.startswith(tuple(NAMES))}
    return {path.name + ".0" * (path.name in NAMES): path for path in paths}


class Container:
    """`prefix` runs a command in it."""

    def __init__(self, node, config, pod, top_level, cgroup, read_only):
        self.id = f"{next(node.numbers):064x}"
        self.etc = folder(node.folder / "pods" / pod, 0o777)
        self.shm = folder(node.folder / "shm" / pod, 0o1777)
        self.var_tmp = folder(node.folder / "var_tmp" / self.id, 0o1777)
        self.config = (self.etc if top_level else self.etc / self.id) / "vcuda.config"
        (self.config if top_level else node.folder / "configs" / self.id).write_bytes(config)
        mounts = {
            str(node.folder): node.folder,
            "/etc/vcuda": self.etc,
            "/usr/local/nvidia/bin": node.bin,
            "/dev/shm": self.shm,
            "/var/tmp": self.var_tmp,
        }
        if cgroup is not None:
            mounts["/proc/self/cgroup"] = node.folder / "configs" / f"{self.id}.cgroup"
            mounts["/proc/self/cgroup"].write_text(
                cgroup.format(pod=pod, pod_=pod.replace("-", "_"), id=self.id)
            )
        path = filter(None, [str(node.libraries), os.environ.get("LD_LIBRARY_PATH")])
        plan = {
            "mounts": {target: str(source) for target, source in mounts.items()},
            "staging": str(folder(node.folder / "staging")),
            "read_only": ["/etc/vcuda", *(["/", "/var/tmp"] if read_only else []), *node.read_only],
            "env": {"LD_LIBRARY_PATH": ":".join(path)},
        }
        self.prefix = [*ENTER, json.dumps(plan)]

    def shares(self):
        return [*self.var_tmp.glob("aliquot/*/vcuda-*"), *self.shm.glob("aliquot/*/vcuda-*")]


class Node(contextlib.ExitStack):
    """Every user can reach its files."""

    def __init__(self, build_dir, driver):
        if reason := why_no_namespaces():
            pytest.skip(reason)
        super().__init__()
        self.folder = folder(Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))))
        self.numbers = itertools.count(0xAB)
        self.read_only = []  # more mounts, in the containers that are made from now on
        self.libraries, self.bin = folder(self.folder / "lib64"), folder(self.folder / "bin")
        folder(self.folder / "configs")
        for name in NAMES:
            shutil.copy(build_dir / "lib/aliquot/vcuda/libcuda-control.so", self.libraries / name)
        for name, source in driver.items():
            shutil.copy(source, self.libraries / name)
        shutil.copy(build_dir / "bin/nvml-monitor", self.bin)
        self.client = self.bin / "gpu-client"
        self.client.write_text(CLIENT.format(node=self.folder))
        self.client.chmod(0o755)
        self._log = self.folder / "registrations"
        self._log.touch()
        self._log.chmod(0o666)

    def container(
        self,
        config=None,
        pod=POD_UID,
        top_level=False,
        cgroup="4:memory:/kubepods/burstable/pod{pod}/{id}\n",
        read_only=False,
    ):
        return Container(
            self, vcuda_config() if config is None else config, pod, top_level, cgroup, read_only
        )

    def registrations(self):
        """The arguments of each run of gpu-client."""
        return [line[1:-1].split("][") for line in self._log.read_text().splitlines()]
