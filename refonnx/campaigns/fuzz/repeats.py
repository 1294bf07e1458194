"""Which causes are one bug of the backend, met through several operators or attributes.

A repeat keeps its own reproducer and key, so a wrong guess here hides nothing.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from refonnx.campaigns.fuzz.causes import CUT, Cause
from refonnx.campaigns.fuzz.forms import FORMS
from refonnx.campaigns.fuzz.traits import EMPTY, INFINITY, LARGE, OF_VALUES, is_of_data
from refonnx.differential.comparison import Verdict
from refonnx.ops import load_operators
from refonnx.ops.core.registry import BUILT_IN, entries

TELLING_WORDS = 8  # A shorter message, such as "list index out of range", can come from anywhere.
MOST_BLANKS = 1  # With more, as in "expected # got #", it is a check that any operator can fail.
_LEVEL = re.compile(r"L\d$")  # onnxruntime runs some passes at two levels, under two names.
_COMPARED = "(# vs. #)"  # follows the condition of a failed check, which is telling enough
_WEIGHTED = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}  # Compilers treat them alike.
# These bring a fault to light more often than they are its cause.
_CIRCUMSTANCES = ("mode", "reduction", "direction", "pads", "strides", "hidden_size", "to ")
_COMMON = {"axis", "alpha", "beta", "keepdims"}  # Unrelated code reads attributes of these names.
_CONTROL_FLOW = {"If", "Loop", "Scan"}
_LOST_IN_FLOAT32 = ({"type float64"}, {LARGE, "type integer"})
_AT_THE_EDGE = {EMPTY, INFINITY, LARGE, "type 16-bit float"}  # of the range of a type


def first_of_its_kind(cause: Cause, earlier: Iterable[Cause]) -> Cause | None:
    """The earlier cause that this one repeats."""
    return next((other for other in earlier if _is_one_bug(cause.as_shrunk, other.as_shrunk)), None)


def _is_one_bug(a: Cause, b: Cause) -> bool:
    """`b` is the earlier one."""
    if a.site and b.site:
        return a.site == b.site
    return _need_the_same(a, b) or _shrink_to_the_same(a, b) or _share_an_operand(a, b)


def _shrink_to_the_same(a: Cause, b: Cause) -> bool:
    """A misread attribute gives a wrong value here, and an error or a crash there."""
    if not (a.remains and b.remains and _have_one_pass(a, b)):
        return False
    if _special_data(a) != _special_data(b):
        return False
    ours, theirs = _telling(a.remains.choices), _telling(b.remains.choices)
    if not a.optimizer and ours == theirs and _is_one_pattern(a.operators, b.operators):
        return True
    if a.operators != b.operators:
        is_related = _families(a.operators) == _families(b.operators)
        return is_related and ours == theirs and any(map(_is_no_circumstance, ours - _COMMON))
    if a.conventions and (a.conventions, a.symptom) == (b.conventions, b.symptom):
        ours, theirs = ({*filter(_is_no_circumstance, x)} for x in (ours, theirs))
        return ours <= theirs or theirs <= ours
    if a.remains.is_typed and b.remains.is_typed and not a.optimizer:
        return True  # The operator takes float32 for granted.
    misses_memory = a.optimizer and {a.verdict, b.verdict} == {Verdict.CRASH, Verdict.MISMATCH}
    return ours == theirs and bool(ours or misses_memory)


def _share_an_operand(a: Cause, b: Cause) -> bool:
    """A value that a backend holds in the wrong form upsets each reader in its own way."""
    if a.symptom == b.symptom == "value" and _untyped(a.needs) == _untyped(b.needs) == {EMPTY}:
        return True  # What is made of nothing is left unwritten.
    if not (a.remains and b.remains) or a.optimizer or b.optimizer:
        return False
    if _trips_on_the_constant_of(a, b) or _trips_on_the_constant_of(b, a):
        return True
    # An error of such an operator on its own is no sign of this, and nor is a wrong shape.
    are_signs = (
        x.symptom == "value" or (len(x.operators) > 1 and x.symptom != "shape") for x in (a, b)
    )
    return all(are_signs) and not set(a.remains.size_makers).isdisjoint(b.remains.size_makers)


def _trips_on_the_constant_of(a: Cause, copy: Cause) -> bool:
    """Where even Identity gets an empty constant wrong, perhaps only in one type."""
    assert a.remains and copy.remains
    if copy.operators != ("Identity",) or EMPTY not in copy.needs:
        return False
    if a.verdict == Verdict.MISMATCH and EMPTY not in a.needs:
        return False
    types = (copy.remains if len(copy.needs) > 1 else a.remains).empty_constants
    return not set(a.remains.empty_constants).isdisjoint(types)


def _need_the_same(a: Cause, b: Cause) -> bool:
    if a.verdict != b.verdict:
        return False
    if a.conventions != b.conventions:  # A case may meet a convention by the way.
        return bool(a.needs) and replace(a, conventions=b.conventions) == b
    if not _have_one_pass(a, b):
        if a.verdict == Verdict.ERROR and not b.optimizer:  # Folding runs the same kernel.
            return set(b.operators) <= set(a.operators) and _is_telling(a) and _is_one_error(a, b)
        # No pass is named for a model that the backend refuses without it.
        return not a.optimizer and a == replace(b, optimizer="")
    if a.optimizer and a.needs and a.needs == b.needs:
        # One check is missing, whatever stands beside it. An error may tell of another rule.
        return (
            a.verdict != Verdict.ERROR or _is_part(a.operators, b.operators) or _is_one_error(a, b)
        )
    if a.verdict == Verdict.ERROR:
        return a.needs == b.needs and _is_one_error(a, b)
    ours, theirs = _kinds_of(a.needs), _kinds_of(b.needs)
    if a.symptom != b.symptom:  # A misread attribute gives a wrong shape here, and a value there.
        has_attribute = any(need.partition("=")[0].isidentifier() for need in ours - {*OF_VALUES})
        return ours == theirs and has_attribute and _is_part(a.operators, b.operators)
    is_nested, is_shared = ours <= theirs or theirs <= ours, bool(ours & theirs)
    if a.optimizer:  # One pass has many rules, and each can lack a check of its own.
        agree = ours == theirs or (
            is_nested and is_shared and FORMS.keys().isdisjoint(ours ^ theirs)
        )
        is_pair = len(a.operators) == 2 and _differ_in_one(a.operators, b.operators)
        return agree and (is_pair or _is_part(*(_unweighted(x.operators) for x in (a, b))))
    if a.operators == b.operators:
        if a.symptom == "value" and a.operators != ("Identity",) and _meet_one_limit(ours, theirs):
            return True
        # An experiment on the data often tells nothing, since other operands have to fit it.
        needs = ours | theirs
        return is_nested and (is_shared or (len(needs) < 2 and all(map(is_of_data, needs))))
    if len(b.operators) > 1 and set(b.operators) < set(a.operators):  # It was not fully shrunk.
        return ours == theirs
    is_related = _families(a.operators) == _families(b.operators)
    if (
        is_nested
        and _untyped(ours) == _untyped(theirs)
        and _differ_in_one(a.operators, b.operators)
    ):
        return is_shared or (is_related and (bool(ours | theirs) or len(a.operators) > 2))
    # That two operators are both wrong in float16, say, does not make them one bug.
    types = {need for need in ours | theirs if need.startswith("type ")}
    is_specific = types < ours & theirs
    return is_nested and (bool(a.conventions) or (is_specific and is_related))


def _meet_one_limit(ours: set[str], theirs: set[str]) -> bool:
    """A kernel that works in too narrow a type loses digits, or range, on several kinds of data."""
    loses_digits = ours - theirs in _LOST_IN_FLOAT32 and theirs - ours in _LOST_IN_FLOAT32
    return loses_digits or (bool(ours and theirs) and ours | theirs <= _AT_THE_EDGE)


def _is_one_error(a: Cause, b: Cause) -> bool:
    is_same = bool(a.wording) and _words_of(a) == _words_of(b)
    is_near = _differ_in_one(a.operators, b.operators)
    if a.symptom != b.symptom and not is_same:  # One check may name each operand or operator.
        return _differ_in_a_word(a, b) and (is_near or _is_part(a.operators, b.operators))
    if a.optimizer and len(_words_of(a)) >= TELLING_WORDS:
        return True
    return (is_same and (is_near or _is_telling(a))) or _is_part(a.operators, b.operators)


def _is_telling(cause: Cause) -> bool:
    blanks = cause.wording.replace(_COMPARED, "").count("#")
    return len(_words_of(cause)) >= TELLING_WORDS and blanks <= MOST_BLANKS


def _differ_in_a_word(a: Cause, b: Cause) -> bool:
    ours, theirs = _words_of(a), _words_of(b)
    if ours and theirs and (ours[:-1] == theirs or theirs[:-1] == ours):
        return True
    is_long = len(ours) == len(theirs) >= TELLING_WORDS - 2 and a.wording.count("#") <= MOST_BLANKS
    return is_long and sum(x != y for x, y in zip(ours, theirs, strict=True)) == 1


def _have_one_pass(a: Cause, b: Cause) -> bool:
    return _LEVEL.sub("", a.optimizer) == _LEVEL.sub("", b.optimizer)


def _special_data(cause: Cause) -> set[str]:
    is_typed = set(cause.needs) != _untyped(cause.needs) or (
        cause.remains and cause.remains.is_typed
    )
    return {EMPTY, *OF_VALUES}.intersection(cause.needs).union(["a type"] if is_typed else [])


def _untyped(needs: Iterable[str]) -> set[str]:
    return {need for need in needs if not need.startswith("type ")}


def _is_no_circumstance(choice: str) -> bool:
    return not choice.startswith(_CIRCUMSTANCES)


def _telling(choices: tuple[str, ...]) -> set[str]:
    return set(filter(_is_no_circumstance, choices)) or set(choices)


def _unweighted(operators: tuple[str, ...]) -> tuple[str, ...]:
    return tuple("MatMul" if name in _WEIGHTED else name for name in operators)


def _words_of(cause: Cause) -> list[str]:
    return re.findall(r"\w+", cause.wording.partition(CUT)[0])


def _kinds_of(needs: Iterable[str]) -> set[str]:
    """Scatter's reductions share their indexing, but each mode of Resize or Pad has its code."""
    return {need if need.startswith("mode=") else need.partition("=")[0] for need in needs}


def _is_part(a: tuple[str, ...], b: tuple[str, ...]) -> bool:
    return set(a) <= set(b) or set(b) <= set(a) or _families(a) == _families(b)


def _is_one_pattern(a: tuple[str, ...], b: tuple[str, ...]) -> bool:
    """Nodes that only fail together, and perhaps some more around them."""
    # Every body holds an Identity, and every quantised pattern both ends of a pair.
    ours, theirs = (set(_unweighted(x)) - {"Identity", "QuantizeLinear"} for x in (a, b))
    is_nested = (ours <= theirs or theirs <= ours) and _CONTROL_FLOW.isdisjoint(ours ^ theirs)
    return is_nested and min(len(ours), len(theirs)) > 1


def _differ_in_one(a: tuple[str, ...], b: tuple[str, ...]) -> bool:
    """As two spellings of one pattern do."""
    return len(a) == len(b) > 1 and len({*a} - {*b}) == 1


def _families(operators: tuple[str, ...]) -> set[str]:
    return {_modules().get(name, name) for name in operators}


@cache
def _modules() -> dict[str, str]:
    """Operators that share a module here are likely to share code in a runtime too."""
    load_operators()
    return {f"{x.domain}.{x.name}".lstrip("."): x.function.__module__ for x in entries(BUILT_IN)}
