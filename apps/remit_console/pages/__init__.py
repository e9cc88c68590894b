"""The routes of the console's pages, one module for each navigation entry."""
