"""The installed files of a build, and what they need of a machine."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

SUMMARY = "Exact shares of NVIDIA GPUs for unchanged programs"
DESCRIPTION = """\
Aliquot gives each job a memory quota on a GPU, and a ceiling, a guarantee and
a priority for its GPU time. It needs no root and no daemon.
"""
LICENCES = Path("share/doc/aliquot")
LINKED_IN = ("CLI11", "fmt", "nlohmann-json")
TMPFILES = """\
# Aliquot's state folder. As root's, it lets no user replace another's shares.
d /var/tmp/aliquot 1777 root root -
"""
VCUDA_LIBRARY = Path("lib/aliquot/vcuda/libcuda-control.so")

# The in-process libraries import without versions, so they do not show that they need this much.
OLDEST_GLIBC = (2, 17)
PART_OF_GLIBC = re.compile(r"lib(c|m|dl|pthread|rt|util)\.so\.\d+|ld-linux.*")
MACHINES = {62: "x86_64", 183: "aarch64"}


class PackagingError(Exception):
    pass


def run(*words: str | Path) -> str:
    try:
        ended = subprocess.run(words, capture_output=True, text=True)
    except FileNotFoundError:
        raise PackagingError(f"{words[0]} is not installed") from None
    if ended.returncode != 0:
        raise PackagingError(f"{words[0]} failed:\n{ended.stdout}{ended.stderr}")
    return ended.stdout


def files_under(folder: Path) -> list[Path]:
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def elf_header(file: Path) -> bytes | None:
    with file.open("rb") as stream:
        header = stream.read(20)
    return header if header.startswith(b"\x7fELF") else None


def glibc_needed_by(file: Path, readelf: str) -> tuple[int, int]:
    """Refuses a file that needs anything else from outside its folder, since no package would say so."""
    text = run(readelf, "--wide", "--dynamic", "--version-info", file)
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", text):
        if not PART_OF_GLIBC.fullmatch(name) and not file.with_name(name).exists():
            raise PackagingError(f"{file.name} needs {name}, which is not part of glibc")
    versions = [(int(major), int(minor)) for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", text)]
    if "GLIBC_ABI_DT_RELR" in text:
        versions.append((2, 36))
    return max([OLDEST_GLIBC, *versions])


@dataclass(frozen=True)
class Product:
    root: Path
    version: str
    machine: str
    glibc: str

    @property
    def has_vcuda(self) -> bool:
        return (self.root / VCUDA_LIBRARY).exists()

    def copy_as_system(self, usr: Path, libraries: str) -> None:
        shutil.copytree(self.root, usr)
        (usr / "lib/tmpfiles.d").mkdir()
        (usr / "lib/tmpfiles.d/aliquot.conf").write_text(TMPFILES)
        # gpu-manager takes vcuda-controller's library from the system's own folder of libraries.
        if self.has_vcuda:
            (usr / libraries).mkdir()
            shutil.copy2(self.root / VCUDA_LIBRARY, usr / libraries)


def install(build: Path, root: Path) -> Product:
    if not (build / "CMakeCache.txt").exists():
        raise PackagingError(f"{build} is not a build folder; ./dev package makes one")
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE))
    os.environ.pop("DESTDIR", None)
    run(cache["CMAKE_COMMAND"], "--install", build, "--prefix", root)

    headers = {root / file: header for file in files_under(root) if (header := elf_header(root / file))}
    machine = MACHINES[int.from_bytes(headers[root / "bin/aliquot"][18:20], "little")]
    major, minor = max(glibc_needed_by(file, cache["CMAKE_READELF"]) for file in headers)
    return Product(root, cache["CMAKE_PROJECT_VERSION"], machine, f"{major}.{minor}")
