"""The check and the score: running them, their significance, and `--keep-best`."""
