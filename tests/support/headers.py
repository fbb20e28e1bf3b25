"""NVIDIA's headers, as the generator reads them."""

import functools
from pathlib import Path

import pytest

from codegen import api

DEPS = Path(__file__).parents[2] / ".deps"
# Reading one takes seconds, so the tests that do run in one process.
reads_headers = pytest.mark.xdist_group("headers")


def header_of(key, release="cuda13"):
    """`key` is "cuda" or "nvml". `release` is a folder in .deps, or an absolute path."""
    found = sorted((DEPS / release).rglob(f"{key}.h"))
    if not found:
        pytest.skip(f"the {release} headers are not in .deps")
    return found[0]


def api_of(key, release="cuda13"):
    return _load(key, header_of(key, release), "c++")


_load = functools.cache(api.load)
