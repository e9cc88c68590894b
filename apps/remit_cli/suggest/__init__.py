"""Turns a suggestion into the file that `remit suggest` writes."""
