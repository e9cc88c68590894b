"""Compares recorded actions with a draft configuration, for `what-if` and `suggest`."""
