"""Stand-ins for other runtimes' interfaces."""
