"""The queries on actions. Those that run for each batch are SQL text."""
