"""`refonnx fuzz`: draw cases, judge a backend on them, and keep a reproducer for each cause."""
