"""Runs the built programs and talks to them, for the tests, the benchmark and the soak."""
