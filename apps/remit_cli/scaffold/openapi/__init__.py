"""Reads OpenAPI 3 and Swagger 2 documents for `from_openapi`."""
