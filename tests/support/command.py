"""Runs the `aliquot` program to its end, as a shell would."""

import os
import subprocess

OWN_ERROR = 125


def run(*words, env=None, **options):
    """`env` adds to the environment. The streams come back as text."""
    merged = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    options.setdefault("errors", "replace")
    return subprocess.run(list(map(str, words)), env=merged, capture_output=True, timeout=60, **options)


def output(*words, **options):
    """What a command prints, if it succeeds and nothing is said on stderr."""
    ended = run(*words, **options)
    assert (ended.returncode, ended.stderr) == (0, ""), ended
    return ended.stdout


def refusal(prefix, job=("echo", "started"), **options):
    """The message with which Aliquot refuses to start a job that would have printed something."""
    ended = run(*prefix, *job, **options)
    assert (ended.returncode, ended.stdout) == (OWN_ERROR, ""), ended
    assert ended.stderr.startswith("aliquot: "), ended
    return ended.stderr
