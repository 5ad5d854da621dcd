"""Benchmarks of speed and memory. `python -m benchmarks NAME` runs one, often beside a peer."""
