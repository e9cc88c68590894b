"""Helpers that several test files share, with one module for each job."""
