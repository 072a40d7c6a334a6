import pytest

from . import harness

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="small inputs, one round, no verdicts")


@pytest.fixture
def quick(request):
    return request.config.getoption("--quick")


@pytest.fixture
def race(request, benchmark, quick):
    def run(workload, ours, *targets, rounds=15, **tolerance):
        rows = harness.race(benchmark, workload, ours, targets, 1 if quick else rounds, **tolerance)
        if quick:
            rows = [r._replace(verdict="") if r.verdict in ("met", "missed") else r for r in rows]
        request.config.stash.setdefault(ROWS, []).extend(rows)

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        note = " (quick mode: the figures mean nothing)" if config.getoption("--quick") else ""
        terminalreporter.section(f"fastrl beside its peers{note}")
        for line in harness.table(rows):
            terminalreporter.line(line)
