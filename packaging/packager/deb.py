"""The package for Debian and Ubuntu."""

import hashlib
import textwrap
from pathlib import Path

from .product import DESCRIPTION, LICENCES, SUMMARY, Product, files_under, run

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def lay_out(product: Product, usr: Path) -> None:
    product.copy_as_system(usr, f"lib/{product.machine}-linux-gnu")
    if (zsh := usr / "share/zsh/site-functions").exists():
        zsh.rename(zsh.with_name("vendor-completions"))
    # Small images keep only this one of a package's documents.
    licences = [
        f"==> {file.name} <==\n\n".encode() + file.read_bytes() for file in sorted((usr / LICENCES).iterdir())
    ]
    (usr / LICENCES / "copyright").write_bytes(b"\n".join(licences))


def write(product: Product, scratch: Path) -> Path:
    root = scratch / "deb"
    lay_out(product, root / "usr")
    contents = {file: (root / file).read_bytes() for file in files_under(root)}
    architecture = ARCHITECTURES[product.machine]
    fields = {
        "Package": "aliquot",
        "Version": product.version,
        "Architecture": architecture,
        "Maintainer": "The Aliquot project",
        "Installed-Size": sum(map(len, contents.values())) // 1024,
        "Depends": f"libc6 (>= {product.glibc})",
        "Section": "utils",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n{textwrap.indent(DESCRIPTION.strip(), ' ')}",
    }
    sums = {file: hashlib.md5(data, usedforsecurity=False).hexdigest() for file, data in contents.items()}

    control = root / "DEBIAN"
    control.mkdir()
    (control / "control").write_text("".join(f"{name}: {value}\n" for name, value in fields.items()))
    (control / "md5sums").write_text("".join(f"{digest}  {file}\n" for file, digest in sums.items()))
    if product.has_vcuda:
        (control / "triggers").write_text("activate-noawait ldconfig\n")

    # Every dpkg reads gzip, which is not so of the zstd that Ubuntu's would choose.
    file = scratch / f"aliquot_{product.version}_{architecture}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, file)
    return file
