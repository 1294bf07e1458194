"""Results as JSON, with how they stand against a baseline."""

from typing import Any

from refonnx.campaigns.baseline import Standing
from refonnx.campaigns.results import Results


def as_document(results: Results, standing: Standing | None = None) -> dict[str, Any]:
    if standing is None:
        return results.to_dict() | {"baseline": None}
    baseline = {
        state: [
            {"backend": x.backend, "key": x.key, "verdict": x.verdict}
            for x in getattr(standing, state)
        ]
        for state in ("new", "known", "fixed", "untried")
    }
    return results.to_dict() | {"baseline": baseline}
