"""The part that lives inside IPython: the main thread, capture, reloading and recovery."""
