"""Converts Python values and exceptions to their recorded form and back. It does no IO."""
