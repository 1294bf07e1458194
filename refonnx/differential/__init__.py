"""Judging a backend: error budgets, open points, verdicts, the culprit, and its reproducer."""
