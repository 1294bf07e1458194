"""Many comparisons at once: conformance and fuzzing, their results, and baselines."""
