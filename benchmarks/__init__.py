"""The benchmarks. Each entry point runs by itself, and prints JSON as its last line."""
