"""From a model to its outputs: load, validate, plan, execute."""
