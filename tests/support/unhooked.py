"""Starts programs past Aliquot's hooks, as a static program does."""

import json
import sys

SCRIPT = """
import ctypes, json, os, sys
changed = {**os.environ, **json.loads(sys.argv[1])}
entries = [f"{name}={value}" for name, value in changed.items() if value is not None]
def array(words): return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
sys.exit(ctypes.CDLL("libc.so.6").execvpe(os.fsencode(sys.argv[2]), array(sys.argv[2:]), array(entries)))
"""


def unhooked(**changes):
    """The prefix that runs a command with these variables changed. None removes one."""
    return [sys.executable, "-S", "-c", SCRIPT, json.dumps(changes, default=str)]
