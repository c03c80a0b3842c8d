"""`serve`: the search behind an OpenAI-compatible endpoint."""
