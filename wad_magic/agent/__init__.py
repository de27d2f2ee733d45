"""The agent's loop and its supervisor. No module here imports IPython."""
