"""Which convention, if any, decided a mismatch."""

import numpy as np

from refonnx.differential.examiner import Subject
from refonnx.differential.executed import ExecutedNode
from refonnx.differential.judge import Judgement
from refonnx.differential.open_points import BY_NAME
from refonnx.differential.oracle_run import run_oracle
from refonnx.differential.settings import CONVENTIONS
from refonnx.differential.tensor_pair import TensorPair
from refonnx.runtime.execute import Event
from refonnx.runtime.session import run_with_hook
from refonnx.values.dtypes import Array

LEAST_EFFECT = 1e-4  # of an output's scale: less is lost accuracy, and not another choice


def deciding_conventions(subject: Subject, judgement: Judgement) -> tuple[str, ...]:
    """Those that leave every wrong element open, if that says anything about its cause.

    A convention early in a graph can leave all of an output open, whatever is wrong with it. So
    there it counts only if the wrong elements all lie in a small part that it leaves open.
    """
    discrepancy, waived = judgement.discrepancy, subject.examiner.settings.waive
    if discrepancy is None or discrepancy.kind not in ("value", "shape") or discrepancy.pattern:
        return ()
    met = run_oracle(subject.session, subject.feeds, CONVENTIONS).met
    position = [row.name for row in judgement.rows].index(discrepancy.output)
    pairs = (x for x in judgement.pairs if (x.position, x.path) == (position, discrepancy.path))
    pair, working = next(pairs, None), _working_nodes(subject)

    def decides(name: str) -> bool:
        origin = run_oracle(subject.session, subject.feeds, (*waived, name)).origins[position]
        if pair is None or not discrepancy.worst:
            return origin.open_shape and len(working) == 1
        opened = np.broadcast_to(origin.mask is not None and origin.mask, pair.expected.shape)
        wrong = pair.distance > pair.leeway.allowed
        if pair.leeway.format and pair.distance.max() < LEAST_EFFECT * pair.leeway.scale:
            return False
        if len(working) == 1:
            return _is_in_reach(name, working[0], pair, opened)
        return not (wrong & ~opened).any() and opened[pair.counted].mean() <= 0.5

    return tuple(
        name for name in sorted(met) if name in CONVENTIONS and name not in waived and decides(name)
    )


def _working_nodes(subject: Subject) -> list[ExecutedNode]:
    """The first two nodes that do more than hand values on."""
    found: list[ExecutedNode] = []

    def look(event: Event) -> None:
        node = ExecutedNode(event)
        if len(found) < 2 and not node.facts.holds and node.operator != "Identity":
            found.append(node)

    run_with_hook(subject.session, subject.feeds, None, look)
    return found


@np.errstate(all="ignore")
def _is_in_reach(name: str, node: ExecutedNode, pair: TensorPair, opened: Array) -> bool:
    """Whether another choice could move the result that far, and no other element is wrong."""
    wrong, reach = pair.distance > pair.leeway.allowed, BY_NAME[name].reach
    labels = node.attribute("classlabels_int64s") or node.attribute("classlabels_ints")
    if labels and pair.leeway.format is None and not np.isin(pair.actual, labels).all():
        return False  # No way of scoring makes up a class.
    limit = np.inf if reach is None else reach(node) + pair.leeway.allowed
    return not (wrong & ~(opened & (pair.distance <= limit))).any()
