"""Numbered checkpoints of files and variables: saving, undo and `--protect`."""
