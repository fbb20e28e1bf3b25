"""Containers as a root engine makes them, with any user id, and with a host that changes under them."""

import json
import os
import shutil

import pytest
from images import COMPILER, FOLDERS, VERSION
from support import GIB, MIB
from support.builds import compile_c
from support.command import output, run
from support.namespaces import new_mount
from support.simulator import CONTEXT_BYTES
from support.waiting import until
from support.worker import Worker

OUT_OF_MEMORY, NOT_PERMITTED = 2, 800
AS_STRANGER = {"user": 4321, "group": 4321}


def becoming(uid):
    """As su and ssh do."""
    return [
        "/bin/setpriv",
        f"--reuid={uid}",
        f"--regid={uid}",
        "--clear-groups",
        "/bin/env",
        "-i",
        "/bin/probe",
    ]


def failure(words):
    ended = run(*words, input="")
    assert ended.returncode != 0 and ended.stdout == "", ended
    return ended.stderr


def test_any_user_and_group_has_the_same_quota_and_any_user_of_the_host_sees_them(host, plain_run, truth):
    host.offer("box", "--memory 3GiB --user 5000")
    group = (host.share_folder("box") / "state").stat().st_gid
    ways = [{"uid": 1000660000, "gid": group}, {"job": becoming(1234)}, {"own_pids": False}]
    workers = [host.start(plain_run("box", **way)) for way in ways]
    assert [(each.call("uid"), each.call("start")) for each in workers] == [
        (1000660000, 0),
        (1234, 0),
        (0, 0),
    ]
    assert [each.call("allocate", 1024) for each in workers] == [0, OUT_OF_MEMORY, OUT_OF_MEMORY]

    listing = host.ps(**AS_STRANGER)
    [share] = listing["shares"]
    assert share["pids"] == sorted(each["pid"] for each in truth.report()["gpus"][0]["processes"])
    assert [os.stat(f"/proc/{pid}").st_uid for pid in share["pids"]].count(1234) == 1
    assert listing["gpus"][0]["outside_processes"] == []
    assert ", ".join(map(str, share["pids"])) in host.is_refused("rm box")


@pytest.mark.parametrize(
    ("engine", "covered"), [("docker --read-only", "/mnt"), ("docker", "/var/tmp"), ("docker", "/var")]
)
def test_a_container_with_dockers_mounts_has_its_quota(host, plain_run, tmp_path, engine, covered):
    host.offer("box", "--memory 1GiB")
    for _ in range(2):
        worker = host.start(plain_run("box", volumes=[new_mount(tmp_path, covered)], engine=engine))
        assert [worker.call("start"), worker.call("allocate", 256), worker.call("allocate", 1024)] == [
            0,
            0,
            OUT_OF_MEMORY,
        ]
        worker.stop()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_container_swaps_out_for_another_and_back(host, plain_run, truth, jobs):
    host.offer("model", "--memory 1GiB --swap")
    host.offer("fixed", "--memory 1GiB")
    model, fixed = (host.start(plain_run(name, uid=uid)) for name, uid in [("model", 1234), ("fixed", 4321)])
    assert model.call("start") == fixed.call("start") == 0
    outsider = Worker(jobs, env={**truth.env(), "ALIQUOT_STATE_DIR": str(host.state)})
    outsider.alloc(outsider.free_bytes() - 96 * MIB)

    def swapped():
        [use] = [share["gpus"][0] for share in host.ps()["shares"] if share["name"] == "model"]
        return use["memory_swapped_bytes"]

    assert model.call("allocate", 64) == fixed.call("allocate", 64) == 0
    until(swapped)
    fixed.stop()
    assert model.call("spin") == 0
    until(lambda: swapped() == 0)


def test_two_shares_in_one_pid_namespace_have_separate_quotas(host, plain_run):
    for name in ["one", "two"]:
        host.offer(name)
    workers = [host.start(plain_run(name, own_pids=False)) for name in ["one", "two"]]
    for worker in workers:
        assert [worker.call("start"), worker.call("allocate", 1024), worker.call("allocate", 1024)] == [
            0,
            0,
            2,
        ]
    assert [share["pids"] for share in host.ps()["shares"]] == [[each.call("pid")] for each in workers]


@pytest.mark.parametrize(("library", "function"), [("cuda", "cuInit"), ("nvidia-ml", "nvmlInit_v2")])
def test_a_linker_finds_the_drivers_symbols_and_soname(host, plain_run, tmp_path, library, function):
    host.offer("box")
    root = f"/proc/{host.start(plain_run('box', own_pids=False)).call('pid')}/root"
    source = f"int {function}(); int main(void) {{ return {function}(0); }}"
    # ld.so.cache names the first folder, and the second is the system's.
    for folder in ["/.aliquot/lib/aliquot", FOLDERS["debian"]]:
        program = compile_c(tmp_path / "program", source, f"{root}{folder}/lib{library}.so")
        assert f"[lib{library}.so.1]" in output("readelf", "-d", program)


def test_a_state_lost_under_a_container_is_no_second_quota(host, plain_run):
    host.offer("box")
    running, late = (host.start(plain_run("box", uid=1234, env=[])).wait_until_ready() for _ in range(2))
    assert [running.call("start"), running.call("allocate", 1024)] == [0, 0]
    (host.share_folder("box") / "state").unlink()
    assert "lost or damaged" in host.is_refused("cdi box")
    assert late.call("start") == NOT_PERMITTED
    assert running.call("allocate", 1024) == OUT_OF_MEMORY
    assert "box/state" in failure(plain_run("box"))

    assert [running.stop(), late.stop()] == [0, 0]
    host.does("create another")
    assert host.start(plain_run("box", uid=1234)).call("start") == 0


def test_a_share_that_is_deleted_by_hand_cannot_be_made_again_under_its_container(host, plain_run):
    host.offer("box")
    worker = host.start(plain_run("box", uid=host.share_folder("box").stat().st_uid, gid=65534))
    assert worker.call("start") == 0
    shutil.rmtree(host.share_folder("box"))
    assert "still running" in host.is_refused("create box")
    assert worker.call("allocate", 2048) == OUT_OF_MEMORY


def test_upgrades_leave_one_quota_and_a_stale_file_starts_nothing(host, plain_run):
    own = host.folder / "installed"
    shutil.copytree(host.installed, own, symlinks=True)
    host.program, host.env["ALIQUOT_DRIVER_DIR"] = own / "bin/aliquot", own / "driver"
    host.offer("box")
    old = host.start(plain_run("box"))
    assert [old.call("start"), old.call("allocate", 800)] == [0, 0]

    shutil.rmtree(own)
    shutil.copytree(host.installed, own, symlinks=True, copy_function=shutil.copy)
    shutil.rmtree(own / "driver")
    (own / "other-driver").rename(own / "driver")
    assert f"libcuda.so.{VERSION}" in failure(plain_run("box"))
    host.does(f"cdi box --output {host.cdi}/box.json")
    new = host.start(plain_run("box"))
    assert new.call("look", f"{COMPILER}.1") == 590
    assert [new.call("start"), new.call("allocate", 800), old.call("allocate", 100)] == [0, OUT_OF_MEMORY, 0]


@pytest.mark.parametrize("file", ["libcuda.so.1", "libnvidia-ml-alias.so", "policy", "container"])
def test_a_container_does_not_start_with_a_damaged_file(host, plain_run, file):
    host.offer("box")
    [path] = host.state.rglob(file)
    os.truncate(path, 20)
    assert file in failure(plain_run("box"))


def test_the_owner_of_a_share_cannot_change_the_driver_of_a_container_that_root_gave_it(host, plain_run):
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    host.does("create box --memory 2GiB")
    folder = host.share_folder("box")
    host.does(f"cdi {folder.stat().st_uid}/box --output {host.cdi}/box.json", user=0, group=0)
    worker = host.start(plain_run("box")).wait_until_ready()
    file = folder / "container"
    file.write_text(file.read_text().replace("/.aliquot/driver", "/elsewhere"))
    assert [worker.call("start"), worker.call("allocate", 2048)] == [0, OUT_OF_MEMORY]
    assert host.start(plain_run("box")).call("start") == 0

    file.unlink()  # as in a share that has been made anew
    assert "run aliquot cdi again" in failure(plain_run("box"))


def test_a_driver_in_a_volume_is_mounted_over_and_the_volume_is_left_as_it_was(host, plain_run):
    host.offer("box")
    volume = host.folder / "with space"
    shutil.copytree(host.installed / "other-driver", volume / "lib64", symlinks=True)
    before = sorted(volume.rglob("*"))
    volumes = [new_mount(volume, place) for place in ["/usr/local/nvidia", "/mnt/a b"]]
    worker = host.start(plain_run("box", volumes=volumes, job=["/bin/env", "-C", "/mnt/a b", "/bin/probe"]))
    for path in ["/usr/local/nvidia/lib64/libcuda.so.1", "lib64/libcuda.so.1"]:
        assert worker.call("look", path) == 2048
    assert sorted(volume.rglob("*")) == before


def test_nothing_is_written_to_a_volume_at_etc(host, plain_run):
    host.offer("box")
    (volume := host.folder / "settings").mkdir()
    assert "/etc is a volume" in failure(plain_run("box", volumes=[new_mount(volume, "/etc")]))
    assert list(volume.iterdir()) == []


def test_an_images_own_preloads_stay_and_it_needs_no_loader_cache(host, plain_run):
    host.offer("box")
    image = host.image()
    (image / "etc/ld.so.cache").unlink()
    (image / "etc/ld.so.preload").write_text(f"{FOLDERS['debian']}/libm.so.6\n")
    worker = host.start(plain_run("box", image, own_pids=False))
    with open(f"/proc/{worker.call('pid')}/maps") as maps:
        assert "libm.so.6" in maps.read()
    assert worker.call("look", "libcuda.so.1") == 2048


def test_links_in_an_image_lead_to_no_change_outside_it(host, plain_run):
    host.offer("box")
    image, outside = host.image(), host.folder / "outside"
    outside.mkdir()
    (image / "usr/local/nvidia").mkdir(parents=True)
    (image / "usr/local/nvidia/lib64").symlink_to(outside)
    (image / "etc/ld.so.preload").symlink_to(outside / "preload")
    assert host.start(plain_run("box", image)).call("look", "libcuda.so.1") == 2048
    assert list(outside.iterdir()) == []


def test_a_share_made_inside_does_not_take_its_name_on_the_host(host, plain_run):
    host.offer("box")
    # The same path as the host's share of that name would have.
    variables = [f"ALIQUOT_STATE_DIR={host.state}"]
    job = ["/bin/aliquot", "run", "--name", "inner", "--", "/bin/probe"]
    volumes = [new_mount("tmpfs", str(host.state), "tmpfs", "mode=1777")]
    owner = host.share_folder("box").stat()
    words = plain_run("box", job=job, uid=owner.st_uid, gid=owner.st_gid, env=variables, volumes=volumes)
    assert host.start(words).call("start") == 0
    host.does("create inner")


def test_a_share_made_inside_may_have_the_name_of_the_containers(host, plain_run):
    host.offer("box")
    job = ["/bin/aliquot", "run", "--name", "box", "--memory", "1GiB", "--", "/bin/probe"]
    worker = host.start(plain_run("box", job=job, uid=host.share_folder("box").stat().st_uid))
    assert worker.call("look", "libcuda.so.1") == 1024
    assert [share["name"] for share in host.ps()["shares"]] == ["box"]


@pytest.mark.parametrize("nodes", [[], ["ALIQUOT_SIM_HAS_GPU_1=1"]], ids=["all nodes", "own nodes"])
@pytest.mark.parametrize("visible", [[], ["CUDA_VISIBLE_DEVICES=0"]], ids=["unset", "first"])
def test_the_first_device_is_the_shares_first_gpu(host, plain_run, truth, nodes, visible):
    host.offer("box", "--memory 2GiB --gpus 1")
    worker = host.start(plain_run("box", job=["/bin/env", *nodes, *visible, "/bin/probe"]))
    assert worker.call("start") == 0
    assert [truth.held(gpu=gpu) > 0 for gpu in [0, 1]] == [False, True]
    if nodes:
        assert worker.call("look", "libnvidia-ml.so.1") == 2048


def test_a_containers_usage_goes_to_the_user_who_wrote_its_cdi_file(host, plain_run):
    host.offer("box")
    worker = host.start(plain_run("box", uid=1234))
    assert [worker.call("start"), worker.call("allocate", 1024), worker.stop()] == [0, 0, 0]
    owner = host.share_folder("box").stat().st_uid
    host.does("rm box")
    row = json.loads(host.does("usage --json", **AS_STRANGER))["usage"][-1]
    assert (row["uid"], row["share"], row["memory_peak_bytes"]) == (owner, "box", GIB + CONTEXT_BYTES)
