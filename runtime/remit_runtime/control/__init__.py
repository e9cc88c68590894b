"""Follows the control topics, and maintains the fence and the purges."""
