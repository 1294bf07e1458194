"""Runs of nodes that compilers fuse, fold or lay out anew, and their near misses."""
