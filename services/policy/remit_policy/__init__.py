"""The policy service: it decides actions, collects approvals and issues commands."""
