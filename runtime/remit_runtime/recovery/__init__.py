"""Detects a database restore, and recovers the state that it lost."""
