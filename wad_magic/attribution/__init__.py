"""Evidence of who wrote each file and who started each process."""
