"""User input that must reach the model and the page unchanged."""

# Contains what IPython expands, HTML markup, a comment, the help operator and non-ASCII text.
SPECIAL_CHARACTERS_TEXT = """Don't use {x}, $x or <b>"y"</b> # is it 快?"""
