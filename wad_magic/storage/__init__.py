"""Versioned storage for files and variables: chunks, histories, eviction and the revert policy."""
