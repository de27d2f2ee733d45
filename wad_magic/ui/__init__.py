"""The user interface: the magics, their commands, and the views of a run."""
