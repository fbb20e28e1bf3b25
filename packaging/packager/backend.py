"""The hooks through which pip builds a wheel from the source (PEP 517). They run in the repository's root."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import wheel
from .product import PackagingError, install


class UnsupportedOperation(Exception):
    pass


def requirements_in(name: str) -> list[str]:
    lines = Path("requirements", f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    if "CXX" not in os.environ and not any(map(shutil.which, ["c++", "g++"])):
        sys.exit("Building Aliquot needs g++ 11 or later. Install it, or name it in CXX.")
    return ["cmake>=3.22", "ninja", *requirements_in("build"), *requirements_in("cuda13")]


def nvidia_root() -> Path:
    for folder in map(Path, sys.path):
        if any(folder.glob("nvidia/*/include/nvml.h")):
            return folder
    sys.exit(f"NVIDIA's headers are missing: pip install {' '.join(requirements_in('cuda13'))}")


def cmake(*arguments: str | Path) -> None:
    if subprocess.run(["cmake", *arguments]).returncode != 0:
        sys.exit("Aliquot was not built; the cause is above.")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # Ninja's default counts the machine's CPUs, however few are ours, and a compiler takes a gigabyte.
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(min(len(os.sched_getaffinity(0)), 8)))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        build = scratch / "build"
        places = [f"-DPython3_EXECUTABLE={sys.executable}", f"-DALIQUOT_NVIDIA_ROOT={nvidia_root()}"]
        cmake("--preset", "system", "-B", build, *places)
        cmake("--build", build)
        try:
            file = wheel.write(install(build, scratch / "product"), scratch)
        except PackagingError as error:
            sys.exit(str(error))
        shutil.move(file, Path(wheel_directory, file.name))
    return file.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("Aliquot has no source distribution; build the wheel from its repository")
