"""Benchmarks, which `scripts/benchmark` runs. They use generated data, on loopback."""
