"""Snapshots of the working directory, and planning and performing its restore."""
