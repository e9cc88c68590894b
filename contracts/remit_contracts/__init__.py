"""Formats that cross a process boundary or outlive a release: events, tokens, files, proofs."""
