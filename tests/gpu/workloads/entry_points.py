"""Looks at libcuda's entry points through ctypes. Usage: entry_points.py FILE_OF_EXPORTED_NAMES"""

import ctypes
import functools
import itertools
import os
import re
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from protocol import serve

# The last is newer than any driver.
VERSIONS = (2000, 3020, 7000, 10010, 11000, 11030, 11040, 12000, 12020, 12090, 13000, 99000)
# The default, the legacy stream and the per-thread stream.
STREAM_FLAGS = (0, 1, 2)
# Tables that the CUDA runtime asks for when it starts.
TABLE_IDS = (
    "6bd5fb6c5bf4e74a8987d93912fd9df9",
    "42d85a8123f6cb478298f6e78a3aecdc",
    "d4082055bde6704b8d34ba123c66e1f2",
    "a094798c2e742e7493f20800200c0a66",
)
# Support for virtual memory, for its descriptors, for RDMA, for fabric handles and for multicast.
LINK_ATTRIBUTES = (102, 103, 116, 128, 132)


class DlInfo(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("address", c_void_p)]


class MulticastProperties(ctypes.Structure):
    _fields_ = [("devices", c_uint), ("size", c_size_t), ("handle_types", c_uint64), ("flags", c_uint64)]


@functools.cache
def locate(address):
    """The file that holds an address, the offset in it, and the name exported exactly there."""
    info = DlInfo()
    if not address or not ctypes.CDLL("libdl.so.2").dladdr(c_void_p(address), byref(info)):
        return {"file": None, "offset": None, "name": None}
    name = info.name.decode() if info.address == address else None
    return {"file": os.path.realpath(info.file.decode()), "offset": address - info.base, "name": name}


def check(status):
    if status != 0:
        raise RuntimeError(f"the driver returned {status}")


class EntryPoints:
    def __init__(self):
        self.exports = re.findall(r"^cu\w+", Path(sys.argv[1]).read_text(), re.MULTILINE)
        self.driver = ctypes.CDLL("libcuda.so.1")
        check(self.driver.cuInit(0))

    def aliases(self):
        """Maps each exported name to the first name at the same address."""
        present = [name for name in self.exports if hasattr(self.driver, name)]
        first = {}
        return {
            name: first.setdefault(ctypes.cast(self.driver[name], c_void_p).value, name) for name in present
        }

    def resolve_all(self):
        names = {re.sub(r"(_v\d+)?(_pt[sd][sz])?$", "", name) for name in self.exports}
        names |= {"cuMemAlloc_v2", "cuNoSuchFunction"}
        answers = {}
        for name, version, flags in itertools.product(sorted(names), VERSIONS, STREAM_FLAGS):
            for resolver in ("v1", "v2"):
                answers[f"{resolver} {name} {version} {flags}"] = self._resolve(
                    resolver, name, version, flags
                )
        return answers

    def export_tables(self):
        tables = []
        for table_id in TABLE_IDS:
            table = c_void_p()
            status = self.driver.cuGetExportTable(byref(table), bytes.fromhex(table_id))
            tables.append({"status": status, **locate(table.value)})
        return tables

    def query_memory_with_nulls(self):
        """For each mix of null and real outputs: the status, and which outputs were written."""
        context = c_void_p()
        check(self.driver.cuDevicePrimaryCtxRetain(byref(context), 0))
        check(self.driver.cuCtxSetCurrent(context))
        results = []
        for give_free, give_total in itertools.product((False, True), repeat=2):
            free, total = c_size_t(), c_size_t()
            outputs = byref(free) if give_free else None, byref(total) if give_total else None
            results.append((self.driver.cuMemGetInfo_v2(*outputs), free.value > 0, total.value > 0))
        return results

    def describe_links(self):
        """The status and the answer of each query by which NCCL chooses its paths between GPUs."""

        def answer(function, *arguments):
            value = c_int()
            return self.driver[function](byref(value), *arguments), value.value

        status, count = answer("cuDeviceGetCount")
        check(status)
        answers = {"attributes": [answer("cuDeviceGetAttribute", each, 0) for each in LINK_ATTRIBUTES]}
        for pair in itertools.product(range(count), repeat=2):
            answers[f"peers {pair}"] = answer("cuDeviceCanAccessPeer", *pair)
            answers[f"link {pair}"] = [answer("cuDeviceGetP2PAttribute", each, *pair) for each in range(1, 5)]
        if hasattr(self.driver, "cuMulticastGetGranularity"):
            size, team = c_size_t(), MulticastProperties(devices=2, size=1 << 29)
            answers["multicast"] = (
                self.driver.cuMulticastGetGranularity(byref(size), byref(team), 0),
                size.value,
            )
        return answers

    def _resolve(self, resolver, name, version, flags):
        function, found = c_void_p(), c_int(-1)
        query = name.encode(), byref(function), version, c_uint64(flags)
        if resolver == "v1":
            status = self.driver.cuGetProcAddress(*query)
        else:
            status = self.driver.cuGetProcAddress_v2(*query, byref(found))
        return {"status": status, "found": (found.value, bool(function)), **locate(function.value)}


if __name__ == "__main__":
    serve(EntryPoints)
