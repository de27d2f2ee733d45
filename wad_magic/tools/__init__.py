"""The tools that the agent calls."""
