r"""The `pattern` condition: regular expressions in the syntax of Rust's `regex` crate.

Agents write patterns when they delegate, so their memory and time must be bounded. Rust's engine
copies the body of a counted repetition, which makes `\w{1,200}` take 10 MiB, and it cannot limit
the time of a match. It therefore only checks the syntax and tests single characters here.
"""
