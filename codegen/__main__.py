"""Generates the driver layer for one API, or checks that all of its functions are classified."""

import argparse
import sys
from pathlib import Path

from codegen import api, emit, emit_traced, known


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m codegen", description=__doc__)
    parser.add_argument("api", choices=("cuda", "nvml"))
    parser.add_argument("header", type=Path)
    parser.add_argument("--compiler", default="c++", help="whose preprocessor reads the header")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--output", type=Path, metavar="FOLDER")
    action.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    loaded = api.load(arguments.api, arguments.header, arguments.compiler)

    if arguments.check:
        if names := loaded.unclassified():
            sys.exit(f"Classify these functions in codegen/annotations.toml: {' '.join(names)}")
        return
    if names := loaded.undeclared_hooks():
        print(
            f"note: {arguments.header} is too old to declare these, so they pass unmetered: {' '.join(names)}"
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name, text in (emit.sources(loaded) | emit_traced.sources(loaded)).items():
        (arguments.output / name).write_text(text)
    (arguments.output / f"{loaded.key}_known.h").write_text(known.header(loaded))


if __name__ == "__main__":
    main()
