"""Cost grows no faster than the job. Calls are counted, since a clock depends on the machine."""

import cProfile

import onnx
import pytest

import refonnx
from benchmarks import scaling
from tests.cli.conftest import command  # noqa: F401
from tests.support import parse


def calls_in(act):
    with cProfile.Profile() as profile:
        result = act()
    return sum(entry.callcount for entry in profile.getstats()), result


def costs(build, size, folder):
    model, feeds = build(size)
    outputs = scaling.sound(model, feeds)
    compare, _ = calls_in(lambda: str(refonnx.compare(model, feeds, outputs)))
    diff, report = calls_in(lambda: refonnx.diff(model, feeds, scaling.wrong))
    save, _ = calls_in(lambda: report.save(folder / str(size)))
    return {"compare": compare, "diff": diff, "save": save, "shrink": calls_in(report.shrink)[0]}


@pytest.mark.parametrize("name", [name for name in scaling.JUDGED if name != "elements"])
def test_judging_saving_and_shrinking(name, tmp_path):
    _, small, large = (costs(scaling.JUDGED[name][0], size, tmp_path) for size in (2, 8, 48))
    assert {what: large[what] < 9 * small[what] for what in small} == dict.fromkeys(small, True)


def test_against_finds_the_first_difference(command):  # noqa: F811
    def calls(count):
        steps = " ".join(f"t{i + 1} = Add(t{i}, x)" for i in range(count))
        for last in ("Abs", "Exp"):
            nodes = f"t0 = Neg(x) {steps} y = {last}(t{count})"
            onnx.save(parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}"), last)
        total, done = calls_in(lambda: command("diff", "Abs", "--against", "Exp"))
        assert done.code == 1
        return total

    _, small, large = map(calls, (2, 8, 48))
    assert large < 9 * small
