"""The program of a job: calls one function of a test module and sends back what it returns."""

import importlib.util
import os
import socket
import sys
import traceback
from pathlib import Path


class Inert:
    """A decorator that changes nothing, with or without arguments."""

    def __getattr__(self, name):
        return self

    def __call__(self, *arguments, **keywords):
        return arguments[0] if len(arguments) == 1 and callable(arguments[0]) else self


class LazyPytest:
    """Importing pytest would take most of a job's time, and a module's top level only decorates with it."""

    __spec__ = None
    fixture = mark = param = Inert()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("pytest") is self:
            del sys.modules["pytest"]
        return getattr(importlib.import_module("pytest"), name)


def load(path):
    sys.path.insert(0, str(path.parent))
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def main():
    tests = Path(__file__).resolve().parent.parent
    sys.path[:1] = [str(tests), str(tests.parent)]
    sys.modules["pytest"] = LazyPytest()
    sys.dont_write_bytecode = False
    from support.jobs import Channel

    channel = Channel.parent = Channel(socket.socket(fileno=int(sys.argv[1])))
    channel.connection.set_inheritable(False)
    channel.write("pid", os.getpid())
    path, name, arguments = channel.read()[1]
    try:
        channel.write("result", getattr(load(Path(path)), name)(*arguments))
    except Exception:
        channel.write("error", traceback.format_exc())
        sys.exit(1)


if __name__ == "__main__":
    main()
