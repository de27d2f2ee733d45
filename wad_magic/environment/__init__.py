"""The interfaces through which the agent's code runs: the kernel's protocol and the shell."""
