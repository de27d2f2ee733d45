"""Starting child processes: the launcher, helper processes and their environment."""
