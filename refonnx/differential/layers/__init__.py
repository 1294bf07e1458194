"""One comparison for each value inside a model: of a dump, or of a second model."""
