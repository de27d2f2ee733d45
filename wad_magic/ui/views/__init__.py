"""The views of a run. They only read its state; their controls send commands."""
