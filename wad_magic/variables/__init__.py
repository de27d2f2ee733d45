"""The history of the notebook's variables. This code runs on the main thread, between cells."""
