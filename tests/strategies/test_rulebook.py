"""Every operator can be generated."""

import subprocess
import sys

from onnx import defs

from refonnx.ops import load_operators
from refonnx.ops.core.registry import BUILT_IN, Operator, entries, qualified_name
from refonnx.strategies.options import Options
from refonnx.strategies.rulebook import rules

# By qualified name, why an operator has no rule.
NOT_GENERATED: dict[str, str] = {}


def test_every_operator_has_a_rule_or_a_reason():
    load_operators()
    operators = (entry for entry in entries(BUILT_IN) if isinstance(entry, Operator))
    registered = {qualified_name(entry.domain, entry.name) for entry in operators}
    assert registered - set(rules()) == set(NOT_GENERATED), "add a rule in strategies/rules/"
    assert set(rules()) <= registered


def test_every_rule_is_drawn_by_default_or_with_onnxruntimes_domain():
    drawn = Options(opset={"com.microsoft": 1}).leaders.items
    # What onnxruntime adds to the default domain must be named.
    assert set(rules()) - set(drawn) == {n for n in rules() if "." not in n and not defs.has(n)}


WITHOUT_RE2 = """
import sys
sys.modules["re2"] = None
from refonnx.strategies.options import Options
options = Options(["ai.onnx", "com.microsoft"])
names = "StringConcat", "RegexFullMatch", "com.microsoft.Tokenizer"
print([name for name in names if options.opsets_for(name)])
Options(["RegexFullMatch"])
"""


def test_an_operator_is_not_drawn_without_the_package_that_it_needs():
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_RE2], capture_output=True, text=True, check=False
    )
    assert done.stdout.strip() == "['StringConcat']"
    assert "RegexFullMatch needs a package that is not installed" in done.stderr
