"""Who may join, change and remove a share."""

import pwd

import pytest
from support.command import run

ANN, BOB, EVE = 60001, 60002, 60003
CHANGES = ["set {} --compute 90", "pause {}", "resume {}", "rm {}"]


def test_guarantees_add_up_over_all_users(user):
    user(ANN).holds("--name train --guarantee 50")
    user(0).does("create serve --guarantee 30")
    message = user(BOB).is_refused("run --guarantee 21 -- echo started")
    assert f"{ANN}/train holds 50%" in message and "root/serve holds 30%" in message
    user(BOB).does("run --guarantee 20 -- true")


@pytest.mark.parametrize("change", CHANGES)
def test_not_even_a_user_who_may_join_can_change_a_share(user, change):
    user(ANN).does(f"create team --compute 30 --user {BOB}")
    assert "only its owner or root" in user(BOB).is_refused(change.format(f"{ANN}/team"))
    assert "no share 'team'" in user(BOB).is_refused(change.format("team"))
    assert user(ANN).policy("team") == ["compute 30%", "kept", f"user {BOB}"]


def test_what_root_changes_stays_the_owners(user):
    ann, root = user(ANN), user(0)
    ann.does("create team")
    root.does(f"set {ANN}/team --compute 30")
    root.does(f"pause {ANN}/team")
    assert {each.stat().st_uid for each in ann.folder("team").iterdir()} == {ANN}
    ann.does(f"resume {ANN}/team")
    assert ann.policy("team") == ["compute 30%", "kept"]
    root.does(f"rm {ANN}/team")
    assert list(ann.folder("team").parent.iterdir()) == []


@pytest.mark.parametrize("part", ["", "policy", "lock", "policy.new"])
def test_root_follows_no_link_in_a_users_folder(user, part):
    ann, root = user(ANN), user(0)
    for each in [ann, root]:
        each.does("create team --compute 10")
    link = ann.folder("team") / part
    if link.exists():
        link.rename(link.with_name(".old"))
    link.symlink_to(root.folder("team") / part)
    (root.does if part == "policy.new" else root.is_refused)(f"set {ANN}/team --compute 90")
    assert root.policy("team") == ["compute 10%", "kept"]
    assert sorted(each.name for each in root.folder("team").iterdir()) == ["lease", "policy", "state"]


def writable(who, folder):
    names = [".", "lease", "policy", "state"]
    return [name for name in names if run("test", "-w", folder / name, **who.options).returncode == 0]


@pytest.mark.parametrize("owner", [0, ANN])
def test_a_named_user_joins_and_can_write_only_the_state(user, owner):
    giver, bob, eve = user(owner), user(BOB), user(EVE)
    giver.does(f"create team --memory 2GiB --user {BOB}")
    folder = giver.folder("team")
    assert bob.does(f"run --name {owner}/team -- printenv ALIQUOT_SHARE") == f"{folder}\n"
    assert (writable(bob, folder), writable(eve, folder)) == (["state"], [])
    assert "not open to you" in eve.is_refused(f"run --name {owner}/team -- echo started")
    assert "no share" in bob.is_refused(f"run --name {owner}/other -- echo started")
    job = bob.holds(f"--name {owner}/team")
    assert "still has" in giver.is_refused("rm team")
    job.communicate()
    giver.does("rm team")


def test_users_can_be_given_by_name(user):
    nobody = pwd.getpwnam("nobody").pw_uid
    user(0).does(f"create team --user nobody --user {BOB} --user {nobody}")
    assert user(0).policy("team") == ["kept", f"user {nobody}", f"user {BOB}"]
    for uid in [nobody, BOB]:
        user(uid).does("run --name root/team -- true")


def test_a_user_tightens_a_given_share_with_a_nested_run(user):
    bob = user(BOB)
    user(0).does(f"create team --compute 30 --user {BOB}")
    for percent in [10, 90]:
        assert "nested run can tighten" in bob.is_refused(f"run --name root/team --compute {percent} -- echo")
    shares = bob.does(bob.inside("root/team", "run --name mine --compute 10 -- printenv ALIQUOT_SHARE"))
    assert shares == f"{user(0).folder('team')}:{bob.folder('mine')}\n"


def test_lost_files_come_back_open_to_the_same_users(user):
    ann, bob = user(ANN), user(BOB)
    ann.does(f"create team --user {BOB}")
    for name in ["state", "lease"]:
        (ann.folder("team") / name).unlink()
    assert "owner's next aliquot command" in bob.is_refused(f"run --name {ANN}/team -- echo started")
    ann.does("run -- true")
    bob.does(f"run --name {ANN}/team -- true")


LIMITS = "--memory 4GiB --compute 50 --guarantee 20 --gpus 0"


@pytest.mark.parametrize(
    "flags",
    [
        "--memory 5GiB",
        "--memory 0=none",
        "--compute 51",
        "--compute none",
        "--guarantee 21",
        "--priority high",
        "--gpus none",
    ],
)
def test_a_process_cannot_loosen_a_share_that_encloses_it(user, flags):
    ann = user(ANN)
    ann.does(f"create team {LIMITS}")
    before = ann.policy("team")
    assert "may not loosen" in ann.is_refused(ann.inside("team", ann.inside("inner", f"set team {flags}")))
    assert ann.policy("team") == before


def test_a_process_can_tighten_and_pause_its_share_but_not_resume_or_remove_it(user):
    ann = user(ANN)
    ann.does(f"create team {LIMITS}")
    assert "may not remove" in ann.is_refused(ann.inside("team", "rm team"))
    ann.does(ann.inside("team", "set team --memory 1GiB --compute 5 --guarantee none --priority low"))
    ann.does(ann.inside("team", "pause team"))
    assert "may not loosen" in ann.is_refused(ann.inside("team", "resume team"))
    assert ann.policy("team")[1:] == ["memory 1GiB", "compute 5%", "priority low", "paused", "kept"]
    ann.does(ann.inside("other", "resume team"))


def test_root_can_loosen_a_share_from_inside(user):
    root = user(0)
    root.does("create team --compute 10")
    root.does(root.inside("team", "set team --compute 20"))
    assert root.policy("team") == ["compute 20%", "kept"]
