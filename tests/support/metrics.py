"""Runs `aliquot metrics` and Prometheus's programs, and reads what they say."""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from support.command import output
from support.processes import status_of
from support.simulator import knobs
from support.waiting import PATIENCE, until

REPOSITORY = Path(__file__).resolve().parents[2]
SERIES = re.compile(r"(\w+)\{(.*)\} (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def program(name):
    """prometheus or promtool."""
    found = shutil.which(name, path=f"{REPOSITORY}/.deps/prometheus:{os.environ['PATH']}")
    assert found, f"{name} is missing; ./dev test fetches it"
    return found


class Page:
    """One scrape. No series may be in it twice."""

    def __init__(self, text):
        self.text, self.series = text, {}
        for line in text.removesuffix("\n").split("\n"):
            if not line.startswith("#"):
                name, labels, value = SERIES.fullmatch(line).groups()
                key = name, frozenset((key, json.loads(f'"{text}"')) for key, text in LABEL.findall(labels))
                assert key not in self.series, line
                self.series[key] = float(value)

    @classmethod
    def printed(cls, aliquot, **options):
        return cls(output(aliquot, "metrics", "--simulate", errors="strict", **options))

    def select(self, name, **wanted):
        """(labels, value) of each series that matches. The name is without aliquot_."""
        wanted = {(key, str(value)) for key, value in wanted.items()}
        found = self.series.items()
        return [
            (dict(key[1]), value) for key, value in found if key[0] == f"aliquot_{name}" and wanted <= key[1]
        ]

    def values(self, name, **wanted):
        return [value for _, value in self.select(name, **wanted)]

    def value(self, name, **wanted):
        (value,) = self.values(name, **wanted)
        return value

    def counters(self):
        return {key: value for key, value in self.series.items() if key[0].endswith("_total")}

    def check_with_promtool(self):
        assert output(program("promtool"), "check", "metrics", input=self.text) == ""


def fetch(address, path, method="GET", timeout=PATIENCE):
    """The response, with its text in `.text`."""
    with contextlib.closing(http.client.HTTPConnection(*address, timeout=timeout)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


class Server(contextlib.AbstractContextManager):
    def __init__(self, aliquot, listen="0", **values):
        self.process = subprocess.Popen(
            [aliquot, "metrics", "--simulate", "--listen", listen],
            env={**os.environ, **knobs(gpu_faults=1, **values)},
            stderr=subprocess.PIPE,
            text=True,
        )
        line = self.process.stderr.readline()
        said = re.fullmatch(r"aliquot: serving metrics at http://\[?(.+?)\]?:(\d+)/metrics\n", line)
        if not said:
            self.__exit__()
            raise AssertionError(line)
        self.address = said[1], int(said[2])

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def scrape(self):
        response = fetch(self.address, "/metrics")
        assert response.status == 200, response.text
        return Page(response.text)

    def status(self, field):
        return status_of(self.process.pid, field)


def create(aliquot, name, *flags):
    """Makes a kept share, and returns its folder."""
    output(aliquot, "create", "--simulate", name, *flags)
    return Path(os.environ["ALIQUOT_STATE_DIR"], f"user-{os.geteuid()}", name)


def work(cuda, milliseconds):
    """For Worker.run: keeps the GPU busy for that long in all."""
    busy = cuda.function()
    for _ in range(milliseconds // 5):
        cuda.launch(busy, 5000)
        cuda.cuCtxSynchronize()


def work_until_counted(aliquot, worker):
    """Time is found by sampling, which can lag behind a short stretch of work."""

    def is_counted():
        worker.run(work, 20)
        return any(Page.printed(aliquot).values("share_gpu_seconds_total"))

    until(is_counted)
