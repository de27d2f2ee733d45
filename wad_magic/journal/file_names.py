"""The journal's file name, in a module that `%load_ext` can import without loading the events."""

JOURNAL_FILE_NAME = "journal.jsonl"
