"""Reads the function declarations of cuda.h or nvml.h."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pycparser import c_ast, c_generator, c_parser

# pycparser cannot read libc's headers, and only needs to know which words are types.
SYSTEM_HEADERS = ("stddef.h", "stdint.h", "stdlib.h")
SYSTEM_TYPES = ("size_t", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64, "ptr")))
DEFINITIONS = (
    "__CUDA_API_VERSION_INTERNAL",
    "NVML_NO_UNVERSIONED_FUNC_DEFS",
    "__attribute__(x)=",
    "_Alignas(x)=",
)


@dataclass(frozen=True)
class Parameter:
    name: str
    declaration: str

    @property
    def is_stream(self) -> bool:
        return self.declaration == f"CUstream {self.name}"


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: tuple[Parameter, ...]


def preprocess(header: Path, extra: str, compiler: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name in SYSTEM_HEADERS:
            Path(folder, name).touch()
        types = "".join(f"typedef int {name};" for name in SYSTEM_TYPES)
        command = [
            compiler,
            "-E",
            "-x",
            "c",
            "-nostdinc",
            "-I",
            folder,
            *(f"-D{d}" for d in DEFINITIONS),
            "-",
        ]
        source = f'{types}\n#include "{header.resolve()}"\n{extra}'
        return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def read_functions(header: Path, extra: str, prefix: str, compiler: str) -> dict[str, Function]:
    """Every function of the header, and of the declarations in `extra`, whose name has the prefix."""
    write = c_generator.CGenerator().visit
    functions = {}
    for node in c_parser.CParser().parse(preprocess(header, extra, compiler)).ext:
        if (
            isinstance(node, c_ast.Decl)
            and isinstance(node.type, c_ast.FuncDecl)
            and node.name.startswith(prefix)
        ):
            declared = node.type.args.params if node.type.args else []
            parameters = tuple(Parameter(each.name, write(each)) for each in declared if each.name)
            functions[node.name] = Function(node.name, write(node.type.type), parameters)
    return functions
