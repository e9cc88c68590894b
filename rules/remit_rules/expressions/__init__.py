"""The expressions of derived facts: a statically typed subset of CEL, with exact decimals.

cel-python parses them. Its evaluator is not used, because it has no type checker, no decimal type
and no cost limit, and its `has` and map literals swallow errors. `compiler` checks the types of a
syntax tree and turns it into a function instead. Replay depends on what these functions return, so
a change in a result needs a new version in `evaluators`.
"""
