"""Background jobs, which run in processes that survive a pause and a crash of the kernel."""
