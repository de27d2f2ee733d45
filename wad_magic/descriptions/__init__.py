"""The journal's state as sentences, for the user and for the agent."""
