"""Every patch of another library in the user's kernel. docs/patches.md lists them."""
