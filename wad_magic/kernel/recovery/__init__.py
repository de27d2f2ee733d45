"""Resuming a run in a new kernel after a crash."""
