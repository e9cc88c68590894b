"""The subcommands of `remit`, which `remit_cli.main` lists.

Typer uses a function's docstring as the help text, and a parameter's name as the name of its
argument or option unless one is declared. Slow imports are `lazy`, because `remit --help` loads all
of these modules.
"""
