"""The `remit` command-line interface."""
