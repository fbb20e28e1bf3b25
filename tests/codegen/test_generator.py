import subprocess
import sys
from pathlib import Path

import pytest

from codegen import api
from codegen.header import read_header
from codegen.schema import Schema

ROOT = Path(__file__).parents[2]


def header_of(release, name):
    found = sorted((ROOT / ".deps" / release).rglob(f"{name}.h"))
    if not found:
        pytest.skip(f"the {release} headers are not in .deps")
    return found[0]


def check(key, header):
    command = [sys.executable, "-m", "codegen", key, header, "--check"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("release", ["cuda12", "cuda13"])
@pytest.mark.parametrize("key", ["cuda", "nvml"])
def test_every_function_of_both_releases_is_classified_and_has_a_format(release, key):
    loaded = api.load(key, header_of(release, key), "c++")
    assert loaded.unclassified() == []
    schema = Schema(loaded)
    assert sorted(schema.gaps) == []
    assert len(schema.functions) == len(loaded.functions) > 300
    assert release == "cuda12" or schema.notes.unused == set()


def test_what_a_declaration_does_not_tell_is_a_gap_in_the_formats(tmp_path):
    header = tmp_path / "newer.h"
    header.write_text(
        "typedef int CUresult; typedef struct { union { int a; } u; int* b; } CUnew;\n"
        "CUresult cuNew(const CUnew* given, char* text, int* items, int count, unsigned flags);\n"
    )
    rules = {"status": "CUresult", "formats": {}}
    assert Schema(api.Api("cuda", rules, read_header(header, "", "cu", "c++"), [])).gaps == {
        "CUnew.u a: for which tag?",
        "CUnew b: how many does it point to?",
        "cuNew.text: how much room has the text?",
        "cuNew items: is it a list?",
        "cuNew flags: which flags?",
    }


@pytest.mark.parametrize(
    ("key", "name", "parameters"),
    [
        ("cuda", "cuMemAllocSomehow", "size_t size"),
        ("cuda", "cuLaunchSomething", "void"),
        ("cuda", "cuCrunch_v2_ptsz", "CUstream stream"),
        ("nvml", "nvmlDeviceOverheat", "nvmlDevice_t device"),
    ],
)
def test_a_new_function_that_may_allocate_submit_or_change_fails_the_check(tmp_path, key, name, parameters):
    header = tmp_path / "newer.h"
    header.write_text(
        f'#include "{header_of("cuda13", key)}"\nint {name}({parameters});\nint {key}GetAge(void);\n'
    )
    result = check(key, header)
    assert result.returncode == 1
    assert result.stderr.split(": ")[-1].split() == [name]


def test_every_rule_matches_a_function():
    for key in ("cuda", "nvml"):
        loaded = api.load(key, header_of("cuda13", key), "c++")
        for table in ("hooks", "harmless"):
            used = {loaded.rule_for(table, name) for name in loaded.names}
            assert set(loaded.rules[table].values()) <= used
        assert loaded.undeclared_hooks() == []


def test_the_default_stream_of_a_per_thread_variant_is_spelled_out():
    hooks = {
        hook.function.name: hook.expression
        for hook in api.load("cuda", header_of("cuda13", "cuda"), "c++").hooks()
    }
    assert "per_thread_default(hStream)" in hooks["cuLaunchKernel_ptsz"]
    assert "per_thread_default(nullptr)" in hooks["cuMemsetD8_v2_ptds"]
    assert "per_thread_default" not in hooks["cuLaunchKernel"]


def test_queries_are_never_refused_and_setters_always_are():
    loaded = api.load("nvml", header_of("cuda13", "nvml"), "c++")
    assert [name for name in loaded.names if "Get" in name and loaded.is_refused(name)] == []
    allowed = [
        name for name in loaded.names if name.startswith("nvmlDeviceSet") and not loaded.is_refused(name)
    ]
    assert allowed == ["nvmlDeviceSetCpuAffinity"]


def test_every_known_setter_would_be_refused_by_a_build_that_is_older_than_it():
    loaded = api.load("nvml", header_of("cuda13", "nvml"), "c++")
    verbs = loaded.rules["refused_if_unknown"]
    setters = filter(loaded.is_refused, loaded.names)
    assert [name for name in setters if not any(verb in name for verb in verbs)] == []


def test_whatever_exports_or_imports_rules_out_parking():
    loaded = api.load("cuda", header_of("cuda13", "cuda"), "c++")
    sharing = {name for name in loaded.names if "Export" in name or "Import" in name}
    ruling_out = {hook.function.name for hook in loaded.hooks() if "share_outside" in hook.expression}
    assert sharing - ruling_out == {"cuGetExportTable"}
