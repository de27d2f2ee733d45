"""Redaction of secrets from text for the model, the journal, the page and the report."""

from wad_magic.redaction.redactor import REDACTION_MARKER, Redactor

__all__ = ["REDACTION_MARKER", "Redactor"]
