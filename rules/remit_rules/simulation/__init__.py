"""Runs tasks and actions in memory, through the functions that the services call."""
