"""Tells approvers about requests, and what became of them."""
