"""The benchmark behind `./dev bench`. See docs/benchmark.md."""
