"""Reloading the working directory's modules after their files change."""
