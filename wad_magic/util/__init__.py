"""General utilities that depend on no other package: text, time, files, resources and logging."""
