"""Speed: each path beside its peers, on the same events. Run `python -m benchmarks.speed`."""
