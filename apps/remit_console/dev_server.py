"""Runs the local stack's console, given the stack's home directory as the only argument.

This is the only entry point that enables the development sign-in and the lab.
"""

import sys
from pathlib import Path

from remit.local_stack import Home
from remit_console.app import serve

if __name__ == "__main__":
    serve(Home(Path(sys.argv[1])))
