"""Sends approval requests to Slack, and turns the clicks of linked people into votes."""
