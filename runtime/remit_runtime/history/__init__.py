"""Stores tasks' history. The executor writes it, and the policy service also reads it."""
