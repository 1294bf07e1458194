"""Which sequences a Loop's body may change in place. Copying one on each trip is quadratic."""

from refonnx.runtime.plan import Graph, Step

_ONLY_READ = {"SequenceAt", "SequenceLength", "ConcatFromSequence"}
_PASS_ON = {"SequenceInsert", "SequenceErase", "Identity"}


def sole_output(graph: Graph, name: str) -> int | None:
    """The output that the sequence `name` ends up as, if no older state of it is read or kept."""
    outputs = [info.name for info in graph.outputs]
    spent: set[str] = set()
    for step in graph.steps:
        if not spent.isdisjoint(step.inputs):
            return None
        if name not in step.inputs or _standard_name(step) in _ONLY_READ:
            continue
        index = _passed_on_as(step, name) if step.inputs.count(name) == 1 else None
        if index is None or not any(step.outputs[index : index + 1]):
            return None
        spent.add(name)
        name = step.outputs[index]
    if outputs.count(name) != 1 or not spent.isdisjoint(outputs):
        return None
    return outputs.index(name)


def _standard_name(step: Step) -> str | None:
    """None for a function, and for an operator that somebody else registered."""
    built_in = step.operator is not None and step.operator.needs_schema
    return step.node.op_type if built_in else None


def _passed_on_as(step: Step, name: str) -> int | None:
    operator, position = _standard_name(step), step.inputs.index(name)
    if operator in _PASS_ON:
        return 0
    if operator == "If":
        branches = step.attributes["then_branch"], step.attributes["else_branch"]
        ends = {sole_output(branch.graph, name) for branch in branches}
        return ends.pop() if len(ends) == 1 else None
    if operator == "Loop" and step.attributes["body"].carries_privately(position):
        return position - 2
    return None
