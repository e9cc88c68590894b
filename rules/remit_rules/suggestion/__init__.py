"""Drafts narrower roles and task templates from recorded usage, and checks the draft."""
