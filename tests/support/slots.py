"""The node plugin in slots mode, and as much of a kubelet as it talks to.

Messages are written by their field numbers, so that a mistake in the plugin's proto files is not shared.
"""

import collections
import concurrent.futures
import contextlib
import fcntl
import functools
import itertools
import json
import os
import queue
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import grpc
import pytest

from support.metrics import Page, fetch
from support.waiting import PATIENCE, until

RESOURCE = "aliquot.internal/gpu"
BYSTANDERS = {"aliquot/plugin": []}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def encode(*fields):
    """From pairs of a field's number and an int, a text or an encoded message."""
    data = b""
    for number, value in fields:
        if isinstance(value, int):
            data += varint(number * 8) + varint(value)
        else:
            body = value.encode() if isinstance(value, str) else value
            data += varint(number * 8 + 2) + varint(len(body)) + body
    return data


def decode(data):
    """The list of each field's values, by its number."""
    stream, fields = iter(data), collections.defaultdict(list)

    def number(first):
        return first if first < 128 else first - 128 + 128 * number(next(stream))

    for first in stream:
        key, value = number(first), number(next(stream))
        fields[key // 8].append(bytes(itertools.islice(stream, value)) if key % 8 == 2 else value)
    return fields


def each(number, values):
    return [(number, value) for value in values]


@contextlib.contextmanager
def process_in(folder):
    with (folder / "lease").open() as lease:
        fcntl.lockf(lease, fcntl.LOCK_SH)
        yield


class Refused(Exception):
    pass


class Kubelet:
    """`pods` maps "NAMESPACE/NAME" to its slots. While it is None, listing them fails."""

    def __init__(self, folder):
        self.folder, self.pods, self.listings = folder, None, 0
        self.health = {}
        self._registrations = queue.SimpleQueue()
        self._channel = None
        for name in ["device-plugins", "pod-resources"]:
            (folder / name).mkdir(parents=True)
        self._serve()

    def _serve(self):
        self._server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
        services = {"v1beta1.Registration": ("Register", self._register)}
        services["v1.PodResourcesLister"] = ("List", self._list)
        for service, (name, method) in services.items():
            methods = {name: grpc.unary_unary_rpc_method_handler(method)}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        for name in ["device-plugins", "pod-resources"]:
            self._server.add_insecure_port(f"unix:{self.folder}/{name}/kubelet.sock")
            (self.folder / name / "kubelet.sock").chmod(0o666)
        self._server.start()

    def _register(self, request, _):
        self._registrations.put(decode(request))
        return b""

    def _list(self, _, context):
        self.listings += 1
        if (pods := self.pods) is None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "not now")
        listed = []
        for pod, slots in pods.items():
            namespace, name = pod.split("/")
            container = encode((1, "main"), (2, encode((1, RESOURCE), *each(2, slots))))
            listed.append(encode((1, name), (2, namespace), (3, container)))
        return encode(*each(1, listed))

    def wait_for_listings(self, count):
        goal = self.listings + count + 1
        until(lambda: self.listings >= goal)

    def has_registration(self):
        return not self._registrations.empty()

    def forget_registrations(self):
        while self.has_registration():
            self._registrations.get()

    def accept(self):
        """Waits for a plugin to register, and watches its slots."""
        request = self._registrations.get(timeout=PATIENCE)
        assert (request[1], request[3]) == ([b"v1beta1"], [RESOURCE.encode()])
        self.hang_up()
        self._channel = grpc.insecure_channel(f"unix:{self.folder}/device-plugins/{request[2][0].decode()}")
        assert self._call("GetDevicePluginOptions", b"") == decode(request[4][0]) == {1: [1], 2: [1]}
        stream = self._channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        self._take(next(stream))
        threading.Thread(target=self._watch, args=[stream], daemon=True).start()

    def _take(self, message):
        devices = map(decode, decode(message)[1])
        self.health = {device[1][0].decode(): device[2][0].decode() for device in devices}

    def _watch(self, stream):
        with contextlib.suppress(grpc.RpcError):
            for message in stream:
                self._take(message)

    def hang_up(self):
        if self._channel:
            self._channel.close()

    def close(self):
        self.hang_up()
        self._server.stop(0).wait()

    def restart(self):
        self.close()
        for socket in (self.folder / "device-plugins").iterdir():
            socket.unlink()
        self._serve()

    def _call(self, method, request):
        try:
            call = self._channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")
            return decode(call(request, timeout=PATIENCE))
        except grpc.RpcError as error:
            raise Refused(error.details()) from None

    @property
    def slots(self):
        return list(self.health)

    @property
    def healthy(self):
        return [slot for slot, health in self.health.items() if health == "Healthy"]

    def prefer(self, available, size, required=()):
        request = encode((1, encode(*each(1, available), *each(2, required), (3, size))))
        [container] = self._call("GetPreferredAllocation", request)[1]
        return [slot.decode() for slot in decode(container)[1]]

    def allocate(self, slots):
        """Returns the CDI device."""
        [container] = self._call("Allocate", encode((1, encode(*each(1, slots)))))[1]
        [device] = decode(container)[5]
        return decode(device)[1][0].decode()

    def pre_start(self, slots):
        self._call("PreStartContainer", encode(*each(1, slots)))

    def admit(self, slots):
        device = self.allocate(slots)
        self.pre_start(slots)
        return device


class SlotsNode(contextlib.AbstractContextManager):
    """A kubelet and the plugin's folders. Their path must be short enough for a socket's."""

    def __init__(self, program, folder: Path):
        self.program, self.folder = program, folder
        self.host, self.cdi, self.state = folder / "host", folder / "cdi", folder / "host/state"
        self.kubelet = Kubelet(folder / "kubelet")
        self.plugins = []

    def __exit__(self, *_):
        for plugin in self.plugins:
            plugin.kill()
            plugin.wait()
            print(plugin.log.read_text())
        self.kubelet.close()

    def words(self, *flags, program=None, simulate=True):
        words = [program or self.program, "--mode=slots", "--kubelet-dir", self.kubelet.folder]
        words += ["--host-dir", self.host, "--cdi-dir", self.cdi, "--reconcile-every=0.05"]
        return [*map(str, [*words, *flags]), *(["--simulate"] if simulate else [])]

    def start(self, *flags, program=None, simulate=True, env=None, prefix=(), **options):
        """Starts a plugin, and waits until the kubelet has its slots."""
        log = self.folder / f"log{len(self.plugins)}"
        words = self.words("--listen=127.0.0.1:0", *flags, program=program, simulate=simulate)
        env = os.environ | {"ALIQUOT_SIM_GPU_FAULTS": "1"} | (env or {})
        self.kubelet.forget_registrations()
        with log.open("w") as stderr:
            plugin = subprocess.Popen([*prefix, *words], env=env, stderr=stderr, **options)
        plugin.log = log
        self.plugins.append(plugin)
        until(lambda: self.kubelet.has_registration() or plugin.poll() is not None)
        assert plugin.poll() is None, log.read_text()
        self.kubelet.accept()
        return plugin

    def kill(self):
        self.plugins[-1].kill()
        self.plugins[-1].wait()

    def get(self, path):
        find = functools.partial(re.search, r"http://127.0.0.1:(\d+)/metrics")
        port = until(lambda: find(self.plugins[-1].log.read_text()))[1]
        return fetch(("127.0.0.1", int(port)), path)

    def scrape(self):
        return Page(self.get("/metrics").text)

    def resident_bytes(self):
        """The most that the newest plugin has held."""
        status = Path(f"/proc/{self.plugins[-1].pid}/status").read_text()
        return 1024 * max(map(int, re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)))

    def cdi_text(self, device):
        """Finds the file as a container runtime would."""
        files = [json.loads(file.read_text()) for file in self.cdi.glob("*.json")]
        [found] = [file for file in files if f"{file['kind']}={file['devices'][0]['name']}" == device]
        return json.dumps(found)

    def share_folder(self, device):
        [folder] = self.state.glob(f"user-*/{device.split('=')[1]}")
        return folder

    def policy(self, device):
        return (self.share_folder(device) / "policy").read_text().splitlines()[1:-1]

    def remains(self):
        """All that lies where shares and CDI files go."""
        return sorted(path.name for path in [*self.state.glob("user-*/*"), *self.cdi.iterdir()])


@contextlib.contextmanager
def slots_node(build_dir):
    program = build_dir / "bin/aliquot-node"
    if not program.exists():
        pytest.skip("the node plugin is not built: ./dev build node")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, SlotsNode(program, Path(folder)) as node:
        yield node
