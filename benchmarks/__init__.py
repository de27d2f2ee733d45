"""Run all with `uv run python -m benchmarks`, or name some: `... benchmarks gap cost`."""
