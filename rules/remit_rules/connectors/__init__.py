"""The parts of a call to a business system that need no I/O: its request and its response."""
