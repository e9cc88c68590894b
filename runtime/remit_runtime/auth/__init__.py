"""Authenticates people, machines and agents, and holds keys and secrets."""
