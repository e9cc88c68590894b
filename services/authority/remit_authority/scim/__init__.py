"""SCIM 2.0 resources and their storage."""
