"""An archive that runs wherever it is unpacked."""

import tarfile
from pathlib import Path

from .product import Product


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry


def write(product: Product, scratch: Path) -> Path:
    file = scratch / f"aliquot-{product.version}-{product.machine}-glibc{product.glibc}.tar.gz"
    with tarfile.open(file, "w:gz", compresslevel=6) as archive:
        archive.add(product.root, f"aliquot-{product.version}", filter=owned_by_root)
    return file
