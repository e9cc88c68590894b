"""Every query of the evidence service."""
