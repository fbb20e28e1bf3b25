"""Writes the four packages of a finished build to a folder, and prints their paths."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from . import deb, rpm, tarball, wheel
from .product import LICENCES, LINKED_IN, PackagingError, install


def write_packages(build: Path, output: Path, scratch: Path) -> None:
    product = install(build, scratch / "product")
    for library in LINKED_IN:
        if not (product.root / LICENCES / f"LICENSE.{library}").exists():
            raise PackagingError(f"the licence of {library} is not in /usr/share/doc or /usr/share/licenses")
    packages = [write(product, scratch) for write in (tarball.write, deb.write, rpm.write, wheel.write)]
    output.mkdir(parents=True, exist_ok=True)
    for package in packages:
        print(shutil.move(package, output / package.name))


def main() -> None:
    parser = argparse.ArgumentParser(prog="packager", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    os.umask(0o022)  # The folders' modes go into the packages.
    try:
        with tempfile.TemporaryDirectory() as scratch:
            write_packages(arguments.build, arguments.output, Path(scratch))
    except (PackagingError, OSError) as error:
        sys.exit(f"packager: {error}")


main()
