"""The sentence in a backend's message that says what went wrong, without what wraps it."""

import re

from refonnx.backends.outcome import ONLY_UNOPTIMIZED

MOST_CHARACTERS = 4000  # of a message that are read

# The cause follows the last of these.
_WRAPPER = re.compile(
    r"Status Message: |Exception during initialization: |\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Graph attribute inferencing failed: |^TractError: "
    r"|This is an invalid model\. |In Node, .*? , Error |Caused by:\s*|^    \d+: |with a message:\n"
    r"|Exception from \S+:\n|While validating .*?':\s|FrontEnd API failed with \w+:\n"
    r"|fully converted\.\s+Summary:\s+-- |CALLBACK HAS THROWN: |^Shape inference input shapes .*\n",
    re.MULTILINE,
)
# A word is tried only from its start, and a signature has a limit, or a search takes cubic time.
_PLACE = r"(?<!\S)\S+\.(?:cc|cpp|h|hpp):\d+"
_CHECK_BEFORE_TEXT = re.compile(rf"Check '.*' failed at {_PLACE}:\n(?=\S)")
# A place in C++ source, and then the function, by its signature or by its name.
_FUNCTION = re.compile(
    _PLACE + r" (?:(?=[^()]{0,500}::)[^()]{0,500}+\((?:[^()]|\([^()]*+\))*+\)(?: const)?"
    r"(?:::<lambda\(.{0,500}?\)>)?(?: \[with (?:[^][]|\[[^]]*+\])*+\])? |\w+ )"
)
# A text of one or two words says less than the condition.
_CONDITION_BEFORE_TEXT = re.compile(r"^.* was false\. (?=\S+ +\S+ +\S)")
_WHERE = re.compile(rf" at {_PLACE}:?")
# TVM prints all of an operator's record, where its name would do.
_OPERATOR_RECORD = re.compile(r'ir\.Op\(.{0,80}?name="([\w.]+)".{0,3000}?support_level=\d+\)')
_PANIC = re.compile(r"panicked at (\S{1,300}:\d+):\d+:\n(.*)")


def panic_in(log: str) -> tuple[str, str] | None:
    """Where Rust code first gave up, and why. What follows in the log is only the abort."""
    found = _PANIC.search(log)
    return (found[1], found[2]) if found else None


def readable(message: str) -> str:
    return _OPERATOR_RECORD.sub(r"\1", message[:MOST_CHARACTERS])


def cause_lines(message: str) -> list[str]:
    """The innermost cause, which may go on after its first line."""
    text = _CHECK_BEFORE_TEXT.sub("\n", readable(message).removeprefix(ONLY_UNOPTIMIZED))
    text = _WRAPPER.split(text)[-1].partition("\n\nSummary:")[0]
    return [line.strip() for line in text.splitlines() if line.strip()]


def sentence_of(message: str) -> str:
    """Runtimes put status codes, places in their source and C++ signatures around it."""
    preface = ONLY_UNOPTIMIZED * message.startswith(ONLY_UNOPTIMIZED)
    if not (lines := cause_lines(message)):
        return " ".join(message[:MOST_CHARACTERS].split())
    line = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    line = _CONDITION_BEFORE_TEXT.sub("", _FUNCTION.split(line)[-1])
    return preface + " ".join(_WHERE.sub("", line).split())
