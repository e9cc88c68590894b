"""Example tenants, their business systems, and the scenarios that `remit demo` runs."""
