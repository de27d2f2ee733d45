"""Requests to the model: streaming, failure classification, retries and pricing."""
