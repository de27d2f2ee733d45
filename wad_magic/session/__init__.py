"""One notebook's objects: how they are wired together, and their life in the kernel."""
