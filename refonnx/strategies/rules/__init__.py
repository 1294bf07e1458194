"""Shape rules, one module per family. Each is valid by construction: none tries again."""
