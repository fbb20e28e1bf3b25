"""A pytest plugin for builds with sanitizers.

A report from any process fails the test, even from one whose end the test does not look at.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from . import jobs

OPTIONS = {
    # The libraries never free what a thread might still use at exit, and Python has leaks of its own.
    "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0:handle_segv=0:handle_sigbus=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "atexit_sleep_ms=0:die_after_fork=0:report_thread_leaks=0:handle_segv=0:handle_sigbus=0"
    ":exitcode=0",
}


# Tests that a sanitizer's runtime defeats, by patterns of their ids.
UNFIT = {
    "it is about the released files": "^tests/(container|packaging)/|needs?_only_an_old_libc",
    "it measures memory, of which the sanitizer takes more": "hold_only_so_much_memory",
    "its program is not built with the sanitizer": "^tests/bench/|musl_and|way_of_finding|a_constructor_can",
}
UNFIT_FOR_THREADS = {
    "the sanitizer has a thread that never rests": "_wakes?_while|test_making_room",
    "bash crashes with the sanitizer": "a_closed_pipe|into_a_pipe|started_without_descriptors",
}


class Sanitizers:
    def __init__(self, runtime):
        self.unfit = UNFIT | (UNFIT_FOR_THREADS if "tsan" in runtime.resolve().name else {})
        # Jobs of other users write here too.
        self.reports = Path(tempfile.mkdtemp(prefix="sanitizers-", dir="/tmp"))
        self.reports.chmod(0o777)
        jobs.PRELOADED.append(str(runtime.resolve()))
        for name, options in OPTIONS.items():
            os.environ[name] = f"{options}:log_path={self.reports}/report"

    def pytest_unconfigure(self):
        shutil.rmtree(self.reports)

    def pytest_runtest_setup(self, item):
        for reason, pattern in self.unfit.items():
            if re.search(pattern, item.nodeid):
                pytest.skip(reason)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        try:
            return (yield)
        except AssertionError as error:
            # Such a test is run for its threads. Its figures mean nothing at this speed.
            if isinstance(error, jobs.JobFailed) or not item.get_closest_marker("measures_time"):
                raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self):
        try:
            return (yield)
        finally:
            self._fail_on_reports()

    def _fail_on_reports(self):
        found = []
        for file in self.reports.iterdir():
            found += map(str.strip, file.read_text(errors="replace").split("=" * 18 + "\n"))
            file.unlink()
        # The libraries close descriptors by system calls, unseen, so a number that returns looks like a race.
        if found := [text for text in found if text and "Location is file descriptor" not in text]:
            pytest.fail("\n".join(found), pytrace=False)
