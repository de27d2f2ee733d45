"""Views of a run's history: the feed, the turn table and the report notebook."""
