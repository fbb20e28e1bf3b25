"""The package for RHEL, Fedora and their kin."""

from pathlib import Path

from .product import DESCRIPTION, LICENCES, SUMMARY, Product, files_under, run

MACROS = {
    "_binary_payload": "w6.gzdio",  # RHEL 7's rpm does not read zstd.
    "_build_id_links": "none",
    "__os_install_post": "%{nil}",  # The files stay as they were tested.
    "_rpmfilename": "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm",
}


def specification(product: Product, usr: Path) -> str:
    folders = [path for path in usr.rglob("*") if path.is_dir() and "aliquot" in path.relative_to(usr).parts]
    lines = [
        "Name: aliquot",
        f"Version: {product.version}",
        "Release: 1",
        f"Summary: {SUMMARY}",
        "License: Apache-2.0 AND BSD-3-Clause AND MIT",
        # Otherwise the package would claim to provide libcuda.so.1, and be installed in the driver's place.
        "AutoReqProv: no",
        f"Requires: glibc >= {product.glibc}",
        *(["Obsoletes: vcuda"] if product.has_vcuda else []),
        "%description",
        DESCRIPTION,
        "%install",
        f"mkdir -p '%{{buildroot}}' && cp -a '{usr}' '%{{buildroot}}/usr'",
        *(["%post -p /sbin/ldconfig", "%postun -p /sbin/ldconfig"] if product.has_vcuda else []),
        "%files",
        "%defattr(-,root,root)",
        *(f"%dir /usr/{folder.relative_to(usr)}" for folder in sorted(folders)),
        *(f"{'%license ' if 'licenses' in file.parts else ''}/usr/{file}" for file in files_under(usr)),
    ]
    return "\n".join(lines) + "\n"


def write(product: Product, scratch: Path) -> Path:
    top = scratch / "rpm"
    usr = top / "usr"
    product.copy_as_system(usr, "lib64")
    (usr / "share/licenses").mkdir()
    (usr / LICENCES).rename(usr / "share/licenses/aliquot")
    (top / "aliquot.spec").write_text(specification(product, usr))

    folders = {"_topdir": top, "_tmppath": top, "_dbpath": top / "database", "_rpmdir": scratch}
    definitions = [f"--define={name} {value}" for name, value in (MACROS | folders).items()]
    run("rpmbuild", "-bb", f"--target={product.machine}-linux", *definitions, top / "aliquot.spec")
    return scratch / f"aliquot-{product.version}-1.{product.machine}.rpm"
