"""RegexFullMatch."""

import subprocess
import sys

import numpy as np
import pytest

import refonnx
from tests.support import node_model, run_node, run_onnxruntime


def matches(pattern, *texts):
    return run_node("RegexFullMatch", np.array(texts, object), pattern=pattern).tolist()


TEXTS = np.array(
    [*"abAkKsi1_-]{. \n\v\0é\u0663\u212a\u017f\u0131\u0130ßẞΣς😀", "", "aa", "ab", "aab", "a\n",
     "a\nb", "a b", "a{,2}", "a{01}", "a.", "aB", "Ab", "AB", "ss"], object
)  # fmt: skip
SYNTAX = r"""
a b A k s i é ß Σ . \d \D \w \W \s \S \b \B ^ $ \A \z \n \pL \p{Lu} \PL \p{^Nd} \p{Any} [a-k]
[^a] []a] [a-] [\d-a] [^\W] [[:alpha:]] [[:^lower:]] [[:space:][:punct:]] [[:no:]] [b-a] [ ] ( )
(a|b) (|a) (?:ab) (?i:a) (?P<n>a) (?<m>b) (?i) (?s) (?m) (?-i) (?=a) (?x) | * + ? *? {2} {1,}
{0,2} {,2} {01} {2,1} {1001} { \1 \0 \141 \x61 \x{1F600} \Qa.\E \Z \_ \.
"""
PIECES = SYNTAX.split()


def test_patterns_mean_what_they_do_in_re2():
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

    rng = np.random.default_rng(0)
    patterns = [flag + piece for flag in ("", "(?i)") for piece in PIECES]
    patterns += ["".join(rng.choice(PIECES, rng.integers(2, 5))) for _ in range(300)]
    patterns += [r"(?m)a$\n^b", r"a$\n", r"(a*)*b?", r"(a{30}){40}", r"(a(?i))b", r"a(?i)|b"]
    for pattern in patterns:
        try:
            expected = run_onnxruntime(*node_model("RegexFullMatch", TEXTS, pattern=pattern))[0]
        except (Fail, RuntimeException):
            with pytest.raises(refonnx.ExecutionError, match="not valid RE2"):
                run_node("RegexFullMatch", TEXTS, pattern=pattern)
        else:
            matched = run_node("RegexFullMatch", TEXTS, pattern=pattern)
            assert TEXTS[matched].tolist() == TEXTS[expected].tolist(), pattern


def test_matching_never_backtracks():
    assert matches("(a*)*b", "a" * 5000, "a" * 5000 + "b") == [False, True]


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"\p{Greek}+", "λΩ", "λx"),
        (r"\C\C", "é", "e"),
        ("", "", "\0"),
        ("a\0b", "a\0b", "a"),
        (r"\x{DC80}|.", "😀", "ab"),
        (r"\pL{1000}", "é" * 1000, "é" * 999),
        ("(" * 200 + "a" + ")" * 200, "a", ""),
        ("|".join(map(str, range(50_000))), "49999", "50000"),
        ("".join(f"(?P<n{i}>a*)" for i in range(5000)), "a" * 2000, "b"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_unusual_patterns_and_texts(pattern, matching, other, capfd):
    assert matches(pattern, matching, other) == [True, False]
    assert capfd.readouterr().err == ""


def test_a_lone_surrogate_is_no_text():
    with pytest.raises(refonnx.FeedError, match="not valid UTF-8"):
        matches(".", "\ud800")


def test_a_pattern_with_exponentially_many_states():
    text = "".join(np.random.default_rng(0).choice(["a", "b"], 20_000))
    assert matches("[ab]*a[ab]{999}", *(text + x + text[:999] for x in "ab")) == [True, False]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", r"not valid RE2: missing \) in '\(a'"),
        ("[\x1b" + "a" * 1000, r"not valid RE2: missing \] in '\[\\x1ba{58}'"),
        ("a{1001}", "not valid RE2: invalid repetition size"),
        ("." * 1_100_000, "too large"),
        ("a{0,1000}" * 300, "too large"),
        (r"\pL" * 100_000, "too large"),
        (r"\pL{1000}" * 50, "too large"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_refusal_gives_its_cause_and_logs_nothing(pattern, cause, capfd):
    with pytest.raises(refonnx.ExecutionError, match=cause):
        matches(pattern, "a")
    assert capfd.readouterr().err == ""


def test_other_operators_do_not_load_re2():
    model, _ = node_model("StringConcat", *np.array([["a"], ["b"]], object))
    program = f"""if True:
        import sys, numpy, refonnx
        x = numpy.array(["a"], object)
        print(refonnx.run({model.SerializeToString()!r}, dict(x0=x, x1=x))[0], "re2" in sys.modules)
    """
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout == "['aa'] False\n", printed.stderr


def test_without_re2_the_operator_is_unsupported(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(refonnx.UnsupportedError, match="pip install google-re2"):
        matches("no re2", "a")
