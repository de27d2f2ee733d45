"""The `%wad` commands: their table, arguments, parser and handlers."""
