"""PostgreSQL access: the pool, transactions, shared tables and migrations."""
