"""How the machine's policy is read."""

import pytest
from support.command import output, refusal, run

pytestmark = pytest.mark.xdist_group("policy")

EXAMPLE = """
[default]
memory = "20GiB"
total-memory = "30GiB"
park-after = "15m"

[group.lab]
memory = "50%"
max-priority = "high"
guarantee = 20
gpus = [1]
park-after = "1h"

[group.alice]
memory = ["30GiB", "1=60GiB"]
gpus = [0]
park-after = "none"
swap = true

[user.ci]
compute = 12.5
total-memory = "none"
max-priority = "Low"
"""


def test_a_user_outranks_groups_and_of_groups_the_most_generous_value_holds(server):
    server.add_member("alice,ci")
    server.apply(EXAMPLE)
    assert server.does("aliquot policy show", "bob") == (
        '# bob\nmemory = "20GiB"\ntotal-memory = "30GiB"\npriority = "normal"\nmax-priority = "normal"\n'
        'park-after = "15m"\n'
    )
    assert server.does("aliquot policy show alice") == (
        '# alice\nmemory = ["50%", "1=60GiB"]\ntotal-memory = "30GiB"\nguarantee = "20%"\n'
        'priority = "normal"\nmax-priority = "high"\nswap = true\n'
    )
    assert server.does("aliquot policy show ci") == (
        '# ci\nmemory = "50%"\ncompute = "12.5%"\nguarantee = "20%"\npriority = "low"\nmax-priority = "low"\n'
        'gpus = [1]\npark-after = "1h"\n'
    )
    assert server.does("aliquot policy show service") == "# service\nexempt = true\n"


@pytest.mark.parametrize(
    ("lab", "alice", "priority", "most"),
    [
        ('priority = "high"', 'priority = "low"', "low", "low"),
        ('priority = "high"', 'max-priority = "normal"', "normal", "normal"),
        ('max-priority = "low"', 'priority = "high"', "high", "high"),
        ('max-priority = "high"', 'priority = "low"', "low", "high"),
        ("", 'priority = "high"\nmax-priority = "normal"', "normal", "normal"),
    ],
)
def test_of_a_priority_and_a_lower_maximum_the_higher_table_decides(server, lab, alice, priority, most):
    server.add_member("alice")
    server.apply(f"[group.lab]\n{lab}\n[user.alice]\n{alice}\n")
    shown = f'# alice\npriority = "{priority}"\nmax-priority = "{most}"\n'
    assert server.does("aliquot policy show alice") == shown


def test_guarantees_that_cannot_all_hold_are_pointed_out(server):
    ended = server.run(
        "printf '[user.ci]\\nguarantee=60\\n[user.bob]\\nguarantee=50' | aliquot policy check /dev/stdin"
    )
    assert ended.returncode == 0 and "add up to 110%" in ended.stderr


@pytest.fixture
def check(aliquot, tmp_path):
    def words(text):
        (tmp_path / "policy.toml").write_bytes(text.encode(errors="surrogateescape"))
        return [aliquot, "policy", "check", "--simulate", tmp_path / "policy.toml"]

    return words


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[default]\n\nmemory = 20GiB", "line 3: text needs quotes, in: memory = 20GiB"),
        ("[default]\nmemory = none", "line 2: text needs quotes"),
        ('[default]\nmemory = "4GiB', "line 2: "),
        ("[default]\ncompute = 1\ncompute = 2", "line 3: "),
        ('[default]\nmemroy = "1GiB"', "line 2: memroy: there is no such key"),
        ("[default]\nmemory = 20", "line 2: memory: '20' is not a valid memory size"),
        ("[default]\ncompute = 0.5", "line 2: compute: '0.5' is not a valid percentage"),
        ("[default]\nmemory = []", "line 2: memory: the list is empty"),
        ('[default]\nmemory = ["1GiB", "2GiB"]', "line 2: memory: a GPU has two values"),
        ('[default]\npark-after = ["1m"]', "line 2: park-after: write one value"),
        ("[default]\npark-after = 00:15:00", "line 2: park-after: write a number, or text"),
        ("[default]\n\npark-after = 2027-13-01", "line 3: "),
        ('[default]\nexempt = "no"', "line 2: exempt: write true or false"),
        ('[default]\nmax-priority = "top"', "line 2: max-priority: 'top' is not a priority"),
        ("[default]\ngpus = [2]", "line 2: gpus: there is no GPU '2'"),
        ('[default]\ngpus = "none"', "line 2: gpus: write a list"),
        ('memory = "1GiB"', "line 1: 'memory' is not in a table"),
        ("[users.bin]", "line 1: [users] is unknown"),
        ("[user]\ncompute = 5", "line 2: 'compute' is not in a table"),
        ("[user.john.doe]", "line 1: doe: a table cannot be here"),
        ("[default]\n[user.no-such-user]", "line 2: there is no user 'no-such-user'"),
        ("[group.no-such-group]", "line 1: there is no group 'no-such-group'"),
        ("[user.root]", "line 1: root is always left alone"),
        ("[user.65534]", "line 1: nobody is always left alone"),
        ("[user.daemon]\n[user.1]", "line 2: '1' has a table already, on line 1"),
        ('[user."\\u001b[2J"]', "line 1: there is no user '\\x1b[2J'"),
        pytest.param("[default]\nmemory = " + "[" * 20000, "line 2: more than 32 brackets", id="nested"),
        ("\ufeff[default]\r\n\r\nswap = 1\r\n", "line 3: swap: write true or false"),
        pytest.param("[default]\nmemory = '\udce9'", "line 2: this is not UTF-8", id="latin-1"),
        ("# nothing\n", "it has no table"),
    ],
)
def test_an_error_names_the_line_and_the_cause(check, text, cause):
    assert f"policy.toml: {cause}" in refusal(check(text), ())


def test_a_file_from_windows_is_read(check):
    assert output(*check('\ufeff[default]\r\nmemory = "4 GB"\r\n')) == ""


def test_a_policy_that_names_no_gpu_is_checked_without_a_driver(check, tmp_path):
    words = [word for word in check('[default]\nmemory = "50%"') if word != "--simulate"]
    assert run(*words, env={"ALIQUOT_DRIVER_DIR": tmp_path}).returncode == 0
