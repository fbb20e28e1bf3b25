"""Programs and libraries for tests: compiled from C, or copied from the build."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SHARED = ["-shared", "-fPIC"]


def compile_c(target, source, *flags, compiler="cc"):
    """`source` is a path, or else the text itself. Returns the target."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    text, words = (source, ["-xc", "-", "-xnone"]) if isinstance(source, str) else (None, [source])
    subprocess.run([compiler, "-o", target, *words, *flags], input=text, text=True, check=True)
    return target


def headers_of(build_dir):
    """The folder with the NVIDIA headers that it was built against."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    return Path(re.search(r"^ALIQUOT_NVIDIA_ROOT:\w+=(.*)", cache, re.MULTILINE)[1])


def copy_product(build_dir, folder):
    """Every user who can reach the folder can run the copy. Returns its `aliquot`."""
    for part in ["bin", "lib/aliquot"]:
        shutil.copytree(build_dir / part, folder / part)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return folder / "bin/aliquot"
