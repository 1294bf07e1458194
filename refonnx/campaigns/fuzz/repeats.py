"""Which causes are one bug of the backend, met through several operators or attributes.

A repeat keeps its own reproducer and key, so a wrong guess here hides nothing.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from refonnx.campaigns.fuzz.causes import CUT, Cause
from refonnx.campaigns.fuzz.forms import FORMS
from refonnx.campaigns.fuzz.traits import OF_VALUES
from refonnx.differential.comparison import Verdict
from refonnx.ops import load_operators
from refonnx.ops.core.registry import BUILT_IN, entries

TELLING_WORDS = 8  # A shorter message, such as "list index out of range", can come from anywhere.
MOST_BLANKS = 1  # With more, as in "expected # got #", it is a check that any operator can fail.
_LEVEL = re.compile(r"L\d$")  # onnxruntime runs some passes at two levels, under two names.


def first_of_its_kind(cause: Cause, earlier: Iterable[Cause]) -> Cause | None:
    """The earlier cause that this one repeats."""
    return next((other for other in earlier if _is_one_bug(cause, other)), None)


def _is_one_bug(a: Cause, b: Cause) -> bool:
    """`b` is the earlier one."""
    if a.verdict != b.verdict:
        return False
    if a.site and b.site:
        return a.site == b.site
    if a.conventions != b.conventions:
        # A case may meet a convention by the way. A breach is never filed under a convention.
        return bool(a.needs) and replace(a, conventions=()) == b
    if _LEVEL.sub("", a.optimizer) != _LEVEL.sub("", b.optimizer):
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
        return agree and (is_pair or _is_part(a.operators, b.operators))
    if a.operators == b.operators:
        # One experiment may have told nothing. A mode is listed even then, if the case has it.
        needs = {*a.needs, *b.needs}
        return is_nested and (is_shared or (len(needs) < 2 and "=" not in "".join(needs)))
    if len(b.operators) > 1 and set(b.operators) < set(a.operators):  # It was not fully shrunk.
        return ours == theirs
    if ours and ours == theirs and _differ_in_one(a.operators, b.operators):
        return True
    # That two operators are both wrong in float16, say, does not make them one bug.
    types = {need for need in ours | theirs if need.startswith("type ")}
    is_specific = types < ours & theirs
    is_related = _families(a.operators) == _families(b.operators)
    return is_nested and (bool(a.conventions) or (is_specific and is_related))


def _is_one_error(a: Cause, b: Cause) -> bool:
    is_same = bool(a.wording) and _words_of(a) == _words_of(b)
    if a.symptom != b.symptom and not is_same:
        return False
    if a.optimizer and len(_words_of(a)) >= TELLING_WORDS:
        return True
    is_near = _differ_in_one(a.operators, b.operators)
    return (is_same and (is_near or _is_telling(a))) or _is_part(a.operators, b.operators)


def _is_telling(cause: Cause) -> bool:
    return len(_words_of(cause)) >= TELLING_WORDS and cause.wording.count("#") <= MOST_BLANKS


def _words_of(cause: Cause) -> list[str]:
    return re.findall(r"\w+", cause.wording.partition(CUT)[0])


def _kinds_of(needs: Iterable[str]) -> set[str]:
    """Scatter's reductions share their indexing, but each mode of Resize or Pad has its code."""
    return {need if need.startswith("mode=") else need.partition("=")[0] for need in needs}


def _is_part(a: tuple[str, ...], b: tuple[str, ...]) -> bool:
    return set(a) <= set(b) or set(b) <= set(a) or _families(a) == _families(b)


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
