"""Typed events, the journal that stores them, and the state that is folded from them."""
