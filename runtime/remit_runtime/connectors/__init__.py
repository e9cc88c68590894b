"""Sends requests to business systems."""
