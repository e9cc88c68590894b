"""Example business systems. Each is an HTTP server with its own records and effect counter."""
