"""Capturing the output, displays and figures of the agent's Python."""
