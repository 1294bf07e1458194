"""Results as text, JSON, JUnit XML, Markdown and an HTML page."""
