"""The Python SDK for Stepkeep."""
