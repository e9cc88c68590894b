"""Runs the command line as `python -m remit_cli`."""

from remit_cli.main import main

main()
