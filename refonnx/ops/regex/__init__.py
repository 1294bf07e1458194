"""RE2's regular expressions. Python's differ in meaning, and can take exponential time."""
