import pytest

from bench.harness import Contender, Target, judge, race, rival, table


def timed(name, *seconds):
    return Contender(name, lambda: 0, seconds=list(seconds))


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ({"ratio": 3}, "met"),
        ({"ratio": 3.1}, "missed"),
        ({"extra_seconds": 0}, "met"),
        ({"extra_seconds": -5}, "missed"),
        ({"seconds": 2}, "met"),
        ({"seconds": 1.9}, "missed"),
        ({}, ""),
    ],
)
def test_the_verdict_is_against_the_best_rival(limit, verdict):
    rivals = [timed("slow", 50, 50, 50), timed("fast", 3, 6, 90)]
    (row,) = judge("work", timed("fastrl", 1, 2, 2), Target(rivals, **limit))
    assert (row.best_peer, row.ratio, row.verdict) == ("fast, 6 s", "3.0×", verdict)


def test_a_peer_that_is_not_installed_is_not_measured():
    absent = rival("peer", "no_such_module", build=pytest.fail)
    assert table(judge("work", timed("fastrl", 1), Target([absent], 2))) == [
        "| workload | fastrl | best peer | ratio | target | verdict      |",
        "| -------- | ------ | --------- | ----- | ------ | ------------ |",
        "| work     | 1 s    | peer      |       | 2×     | not measured |",
    ]


def test_nothing_is_timed_unless_all_agree():
    with pytest.raises(AssertionError, match="peer disagrees"):
        race(
            None,
            "work",
            Contender("fastrl", lambda: 1),
            [Target([Contender("peer", lambda: 2)])],
            1,
        )
