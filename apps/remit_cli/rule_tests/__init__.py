"""`remit test`: runs the test files of a tenant against its rules, without a server."""
