"""The ways, beside the API, by which violations come in."""
