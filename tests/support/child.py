"""The program of a job: calls one function of a test module and sends back what it returns."""

import importlib.util
import os
import socket
import sys
import traceback
from pathlib import Path


def load(path):
    sys.path.insert(0, str(path.parent))
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def main():
    tests = Path(__file__).resolve().parent.parent
    sys.path[:1] = [str(tests), str(tests.parent)]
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
