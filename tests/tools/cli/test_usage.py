"""`aliquot usage`, from real jobs. tests/share/history_test.cc has what takes days, or damage."""

import csv
import json
import resource
import shlex
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
from support import GIB, MIB, ptx
from support.builds import compile_c
from support.simulator import CONTEXT_BYTES
from support.waiting import until

ANN, BEN = 60001, 60002


@pytest.fixture(scope="module")
def program():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        path = compile_c(Path(name, "job"), Path(__file__).parents[2] / "support/plain_job.c", "-ldl")
        for each in [path, path.parent]:
            each.chmod(0o755)
        yield shlex.join([str(path), ptx.KERNELS])


def ask(job, line):
    print(line, file=job.stdin, flush=True)
    return answer(job)


def answer(job):
    return float(job.stdout.readline() or job.stderr.read())


def end(*started):
    for job in started:
        assert (job.communicate(), job.returncode) == (("", ""), 0)


def rows(user, flags=""):
    return json.loads(user.does(f"usage --json {flags}"))["usage"]


def totals(user, field="gpu_seconds", by="share") -> Counter[str]:
    """Over all days, since a test may run at midnight."""
    found: Counter[str] = Counter()
    for row in rows(user, f"--by {by}"):
        old = found[row[by]]
        found[row[by]] = max(old, row[field]) if "peak" in field else old + row[field]
    return found


@pytest.mark.measures_time
def test_each_users_time_agrees_with_their_jobs_own_counts(user, program):
    root, ann, ben = user(0), user(ANN), user(BEN)
    root.does(f"create team --user {ANN} --user {BEN}")
    nested = ann.start(ann.inside("root/team", f"run --name inner -- {program}"))
    guest = ben.start(f"run --name root/team -- {program}")
    killed = ben.start(f"run --name own -- {program}")
    for job in [nested, guest, killed]:
        ask(job, "allocate 2")
    for job, kernels in [(nested, 75), (killed, 50)]:
        print("work", kernels, file=job.stdin, flush=True)
    own = {"inner": answer(nested), "own": answer(killed), "team": ask(guest, "work 40")}
    killed.kill()
    end(nested, guest)
    root.does("rm team")

    assert totals(ann) == pytest.approx(own, rel=0.02)
    by_user = {str(ANN): own["inner"], str(BEN): own["own"] + own["team"]}
    assert totals(root, by="user") == pytest.approx(by_user, rel=0.02)
    names = {(row["uid"], row["share_owner"], row["share"]) for row in rows(ben)}
    assert names == {(ANN, str(ANN), "inner"), (BEN, str(BEN), "own"), (BEN, "root", "team")}
    assert " root/team " in ben.does("usage")


@pytest.mark.measures_time
@pytest.mark.parametrize("beside", [0, 1], ids=["alone", "beside-another-user"])
def test_the_drivers_switches_between_a_shares_processes_are_not_counted(user, program, beside):
    ann, ben = user(ANN), user(BEN)
    ann.does("create three")
    jobs = {ann.start(f"run --name three -- {program}"): 40 for _ in range(3)}
    jobs |= {ben.start(f"run --name one -- {program}"): 120 for _ in range(beside)}
    for job in jobs:
        ask(job, "allocate 2")
    for job, kernels in jobs.items():
        print("work", kernels, file=job.stdin, flush=True)
    own = [answer(job) for job in jobs]
    end(*jobs)
    expected = {"three": sum(own[:3])} | ({"one": own[3]} if beside else {})
    assert totals(ann) == pytest.approx(expected, rel=0.02)


def test_a_running_job_shows_what_ps_shows_and_a_kill_loses_nothing(me, program):
    job = me.start(f"run --name train --compute 50 -- {program}")
    ask(job, "allocate 1024")
    ask(job, "work 10")

    def counts(read):
        return [read(field) for field in ["gpu_seconds", "throttled_seconds", "memory_peak_bytes"]]

    def in_ps():
        return counts(json.loads(me.does("ps --json"))["shares"][0]["gpus"][0].get)

    def in_history():
        return counts(lambda field: totals(me, field)["train"])

    until(lambda: in_history() == pytest.approx(in_ps(), abs=0.002))
    before = in_ps()
    assert min(before) > 0
    job.kill()
    job.wait()
    assert in_history() == pytest.approx(before, abs=0.01)
    assert totals(me, "waiting_seconds") == totals(me, "throttled_seconds")


@pytest.mark.parametrize("ending", ["kill", "communicate"])
def test_memory_counts_until_an_idle_job_ends_and_no_longer(me, program, ending):
    begun = time.time()
    job = me.start(f"run --name idle -- {program}")
    ask(job, "allocate 1024")
    if ending == "kill":
        ask(job, "fork 3")  # A child that lives on holds no memory.
    held, since = GIB + CONTEXT_BYTES, time.time()

    def seconds():
        return totals(me, "memory_byte_seconds")["idle"] / held

    until(lambda: seconds() > 0.3)
    time.sleep(0.3)
    at_least = time.time() - since - 0.02  # A file's times move in the kernel's ticks.
    getattr(job, ending)()
    job.wait()
    at_most = time.time() - begun
    time.sleep(0.2)
    assert at_least < seconds() == seconds() < at_most


def test_parked_memory_is_not_counted(me, program):
    job = me.start(f"run --name model -- {program}")
    ask(job, "allocate 64")
    me.does("park model")
    parked = totals(me, "memory_byte_seconds")
    assert totals(me, "memory_byte_seconds") == parked
    me.does("resume model")
    ask(job, "allocate 64")
    assert totals(me, "memory_byte_seconds")["model"] > parked["model"]
    assert totals(me, "memory_peak_bytes") == {"model": CONTEXT_BYTES + 128 * MIB}


def test_a_peak_is_what_processes_held_at_the_same_time(me, program):
    def holding(name, size):
        job = me.start(f"run --name {name} -- {program}")
        ask(job, f"allocate {size * 1024}")
        return job

    end(holding("earlier", 5))
    end(holding("pair", 1), holding("pair", 2), holding("single", 4))
    assert totals(me, "memory_peak_bytes") == {
        "earlier": 5 * GIB + CONTEXT_BYTES,
        "pair": 3 * GIB + 2 * CONTEXT_BYTES,
        "single": 4 * GIB + CONTEXT_BYTES,
    }
    assert list(totals(me, "memory_peak_bytes", "user").values()) == [7 * GIB + 3 * CONTEXT_BYTES]


def test_jobs_merge_the_files_of_those_that_have_ended(me, program):
    names = [f"job{number}" for number in range(18)]
    for name in names:
        job = me.start(f"run --name {name} -- {program}")
        ask(job, "allocate 2")
        if name == names[-1]:
            until(lambda: len(list(me.folder(".usage").glob("process-*"))) <= 2)
        end(job)
    assert totals(me, "memory_peak_bytes") == dict.fromkeys(names, CONTEXT_BYTES + 2 * MIB)


@pytest.mark.parametrize("trouble", ["a file", "read-only", "no room", "removed", "no descriptors"])
def test_a_job_runs_whatever_is_wrong_with_the_history(user, program, trouble):
    ann = user(ANN)
    ann.does("create train")
    ann.does("run --name train -- true")
    folder = ann.folder(".usage")
    if trouble == "a file":
        folder.touch()
    if trouble == "read-only":
        folder.mkdir(0o555)
    limit = {"no room": (resource.RLIMIT_FSIZE, 4096), "no descriptors": (resource.RLIMIT_NOFILE, 600)}
    if trouble in limit:
        kind, most = limit[trouble]
        ann.options["preexec_fn"] = lambda: resource.setrlimit(kind, (most, most))
    # The simulator's own files are made by a job that has no limit.
    end(user(ANN).start(f"run --name first -- {program}"))
    job = ann.start(f"run --name train -- {program}")
    ask(job, "allocate 2")
    if trouble == "removed":
        shutil.rmtree(folder)
    if trouble == "no descriptors":
        ask(job, "exhaust-descriptors 0")
    ask(job, "allocate 1024")
    ask(job, "work 2")
    job.communicate()
    assert job.returncode == 0
    expected = CONTEXT_BYTES + 1026 * MIB if trouble == "no descriptors" else 0
    assert totals(ann, "memory_peak_bytes")["train"] == expected


def test_csv_has_the_fields_of_json_and_names_stay_text(me, program):
    for name in ["007", "mar-1", "train"]:
        end(me.start(f"run --name {name} -- {program}"))
    table, objects = list(csv.DictReader(me.does("usage --csv").splitlines())), rows(me)
    assert {row["share"] for row in table} == {"'007", "'mar-1", "train"}
    for row, fields in zip(table, objects, strict=True):
        assert list(row) == list(fields)
        for name, value in fields.items():
            assert type(value)(row[name].lstrip("'")) == value
    assert rows(me, "--since 2000-01-01") == rows(me, "--since 400d") == objects
    assert rows(me, "--since 2999-01-01") == []


def test_with_no_history_it_says_so_and_makes_nothing(me):
    me.state_dir.rmdir()
    assert me.does("usage") == "No usage in that time.\n"
    assert rows(me) == []
    assert not me.state_dir.exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--since week", "--since: "),
        ("--since 2026-02-30", "'2026-02-30' is not a date"),
        ("--by gpu", "neither user nor share"),
        ("--json --csv", "exclude each other"),
    ],
)
def test_bad_flags_are_refused(me, flags, cause):
    assert cause in me.is_refused(f"usage {flags}")
