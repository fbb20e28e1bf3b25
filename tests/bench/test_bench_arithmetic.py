"""From a load's steps to the benchmark's figures."""

import pytest

from bench.comparison.arithmetic import against_bare, percentile, settled_speed, speed, usual_speed
from bench.comparison.errors import Failure
from bench.comparison.quota import MIB, held_mib
from bench.comparison.sharing import share_of

# 100 kernels a second for 2 s, and then 25.
SLOWING = [[0, 1, 100], [1, 2, 100], [2, 6, 100]]


@pytest.mark.parametrize(
    ("begin", "end", "expected"), [(0, 2, 100), (0.25, 0.5, 100), (1, 3, 62.5), (3, 4, 25), (4, 8, 12.5)]
)
def test_a_step_counts_in_proportion_to_its_part_in_the_window(begin, end, expected):
    assert speed(SLOWING, begin, end) == pytest.approx(expected)


def test_a_share_is_judged_on_the_second_half_of_the_run():
    assert settled_speed(SLOWING, 4) == pytest.approx(25)
    assert share_of(SLOWING, 4, full_speed=200) == {
        "text": "12.5",
        "percent": 12.5,
        "percent_by_quarter": [50, 50, 12.5, 12.5],
        "steady": True,
    }


def test_a_share_that_is_still_falling_is_marked():
    share = share_of([[0, 3, 300], [3, 4, 50]], 4, full_speed=100)
    assert (share["text"], share["steady"]) == ("~75.0", False)


def test_full_speed_includes_the_gaps_between_steps_but_not_a_stall():
    assert usual_speed([[0.5, 1, 100], [1.5, 2, 100], [2, 9, 100]]) == pytest.approx(100)


def test_a_percentile_is_one_of_the_values():
    values = list(range(200, 0, -1))
    assert (percentile(values, 50), percentile(values, 99), percentile([7], 99)) == (100, 198, 7)


def test_each_cost_is_compared_with_that_of_its_own_round():
    assert against_bare([20, 400, 90], [10, 200, 5]) == (2, 85)


def test_a_job_holds_what_new_processes_hold():
    assert held_mib({1: 500 * MIB}, {1: 900 * MIB, 2: 30 * MIB, 3: 4 * MIB}) == 34


@pytest.mark.parametrize("after", [{1: MIB}, {1: MIB, 2: None}])
def test_a_job_that_nvml_cannot_see_is_not_said_to_hold_nothing(after):
    with pytest.raises(Failure, match="NVML does not tell"):
        held_mib({1: MIB}, after)
