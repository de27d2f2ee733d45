"""Confining the agent's writes. It guards against accidents, and is no defence against attack."""
