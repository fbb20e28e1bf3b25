"""Reads the declarations of cuda.h or nvml.h."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    node: Any = field(compare=False)  # pycparser's

    @property
    def is_stream(self) -> bool:
        return self.declaration == f"CUstream {self.name}"


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: tuple[Parameter, ...]
    result_node: Any = field(compare=False)


@dataclass
class Header:
    lines: list[str]
    functions: dict[str, Function] = field(default_factory=dict)
    typedefs: dict[str, Any] = field(default_factory=dict)
    records: dict[str, Any] = field(default_factory=dict)  # structs and unions with a body, by their tags
    constants: list[str] = field(default_factory=list)  # enumerators, then macros

    def comment_after(self, node: Any) -> str:
        return self.lines[int(node.coord.line) - 1].partition("//!<")[2].strip()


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


def read_header(path: Path, extra: str, prefix: str, compiler: str) -> Header:
    """Of the functions in it and in the declarations of `extra`, only those with the prefix are kept."""
    write = c_generator.CGenerator().visit
    text = path.read_text(errors="replace")
    header = Header(text.split("\n"))
    for node in c_parser.CParser().parse(preprocess(path, extra, compiler)).ext:
        if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
            if node.name.startswith(prefix):
                declared = node.type.args.params if node.type.args else []
                parameters = tuple(Parameter(each.name, write(each), each) for each in declared if each.name)
                result = node.type.type
                header.functions[node.name] = Function(node.name, write(result), parameters, result)
            continue
        if isinstance(node, c_ast.Typedef) and node.name not in SYSTEM_TYPES:
            header.typedefs[node.name] = node.type
        body = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if isinstance(body, c_ast.Struct | c_ast.Union) and body.name and body.decls:
            header.records[body.name] = body
        elif isinstance(body, c_ast.Enum) and body.values:
            header.constants += [each.name for each in body.values.enumerators]
    header.constants += re.findall(r"^#define +(\w+)[ \t]+\(?\d", text, re.MULTILINE)
    return header
