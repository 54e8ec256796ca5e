"""The messages of the API, generated from proto/stepkeep/v1."""
