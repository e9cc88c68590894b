"""Remit's decision logic as pure functions of an action, control state, facts and the time."""
