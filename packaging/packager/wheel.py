"""A wheel with no Python in it. pip puts the program itself in bin/, and lib/ and share/ beside that."""

import base64
import hashlib
import stat
import time
import zipfile
from pathlib import Path

from .product import DESCRIPTION, LICENCES, SUMMARY, Product, files_under


def platforms(product: Product) -> list[str]:
    tags = [f"manylinux_{product.glibc.replace('.', '_')}_{product.machine}"]
    if product.glibc == "2.17":
        tags.append(f"manylinux2014_{product.machine}")  # pip before 20.3 knows only this name.
    return tags


def digest_of(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def write(product: Product, scratch: Path) -> Path:
    name = f"aliquot-{product.version}"
    contents, programs = {}, set()
    for file in files_under(product.root):
        place = f"scripts/{file.relative_to('bin')}" if file.is_relative_to("bin") else f"data/{file}"
        contents[f"{name}.data/{place}"] = (product.root / file).read_bytes()
        if (product.root / file).stat().st_mode & stat.S_IXUSR:
            programs.add(f"{name}.data/{place}")

    info = f"{name}.dist-info"
    for licence in sorted((product.root / LICENCES).iterdir()):
        contents[f"{info}/licenses/{licence.name}"] = licence.read_bytes()
    contents[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: aliquot\nVersion: {product.version}\nSummary: {SUMMARY}\n"
        f"License: Apache-2.0\n\n{DESCRIPTION}"
    ).encode()
    contents[f"{info}/WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: aliquot\nRoot-Is-Purelib: false\n"
        + "".join(f"Tag: py3-none-{platform}\n" for platform in platforms(product))
    ).encode()
    rows = [f"{path},sha256={digest_of(data)},{len(data)}\n" for path, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()

    wheel = scratch / f"{name}-py3-none-{'.'.join(platforms(product))}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in contents.items():
            entry = zipfile.ZipInfo(path, time.localtime()[:6])
            entry.external_attr = (stat.S_IFREG | (0o755 if path in programs else 0o644)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel
