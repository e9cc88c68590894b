"""The versions of the decision rules. Replay uses the version that a decision recorded.

To change what a check decides, add a flag here, disable it in every earlier evaluator, and add a
version.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Evaluator:
    """One version of the decision rules. Each flag is a rule that an earlier version lacks."""

    version: int
    # Exclusions, `prepared_by` and Cedar policies also see the canonical form of a string.
    compares_canonical_form: bool = True
    # A `prefix` that is a path matches whole segments.
    matches_path_segments: bool = True
    # A value may be an empty string, a 64-bit integer or, where the field is nullable, null.
    accepts_extended_values: bool = True
    # Under SCIM, names match without case, and a person must be known to SCIM or to `people`.
    requires_directory_entry: bool = True
    # A `pattern` is violated once all patterns together have taken `PATTERN_STEPS`.
    limits_pattern_steps: bool = True
    # A system's `accepts` also applies to the classifications that the task has read.
    checks_history: bool = True
    # `each`, `min_items` and `max_items` also apply to the values of a map.
    constrains_maps: bool = True


_VERSION_1 = Evaluator(
    1,
    compares_canonical_form=False,
    matches_path_segments=False,
    accepts_extended_values=False,
    requires_directory_entry=False,
    limits_pattern_steps=False,
    checks_history=False,
    constrains_maps=False,
)
_VERSION_2 = Evaluator(2, limits_pattern_steps=False, checks_history=False, constrains_maps=False)
_VERSION_3 = Evaluator(3, checks_history=False, constrains_maps=False)
CURRENT_EVALUATOR = Evaluator(4)
EVALUATORS = {
    evaluator.version: evaluator
    for evaluator in (_VERSION_1, _VERSION_2, _VERSION_3, CURRENT_EVALUATOR)
}
