"""Parses as many of a tenant's policies as it can, and gives each syntax error a remedy."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby, islice

from remit_rules.cedar import Policy, PolicyError, PolicySyntaxError, parse_policy, split_statements

# Here a string ends at its line's end, so that a missing quote cannot hide later policies.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*(?P<closing_quote>")?|//[^\n]*|\w+|\S')
# These bound the time that a file of any content takes.
_MAX_ERROR_COUNT = 200
_MAX_SEARCHED_CHARACTERS = 2000
_EFFECTS = ("permit", "forbid")
_MISSING_SEMICOLON_MESSAGE = "this policy is not valid Cedar: it does not end; add `;` after it"

# The first pattern that occurs in a policy's code, where each string is `""`, selects the remedy.
_REMEDIES_BY_CODE_PATTERN = {
    r"(?m)^\s*(#|/\*|--)": "start a comment with `//`",
    "[\u201c\u201d\u2018\u2019']": 'put text in straight double quotes, as in "text"',
    "[\u00a0\u200b\ufeff]": "it has an invisible character, such as a no-break space; retype it",
    r'(?<!")"(?!")': 'a string has no closing `"`',
    r"[=!]==": "compare with `==` or `!=`",
    r"(?<![=!<>])=(?!=)": "compare with `==`",
    r"<>": "write `!=`",
    r"(?i)(?<![.\w])(and|or|not)\b|(?<!&)&(?!&)|(?<!\|)\|(?!\|)": "write `&&`, `||` and `!`",
    r"(?<![.\w])[0-9]+\.[0-9]": (
        'write a fraction as `decimal("12.50")`, and compare it with a method: `.greaterThan(…)`'
    ),
    r"\{[^}]*;[^}]*\}": "put `;` only at the end of the policy, after the last `}`",
    r"(?<![.\w])(when|unless)\b\s*[^\s{]": "put the condition in braces: `when { … }`",
    r"@\w+\s*\(\s*\w": 'put the annotation\'s value in quotes, as in `@id("name")`',
}
# Otherwise Cedar's message does.
_REMEDIES_BY_MESSAGE_PATTERN = {
    "invalid policy effect": "start a policy with `permit` or `forbid`",
    "invalid policy condition": "start a condition with `when` or `unless`",
    "variable in the scope": "the scope is `(principal, action, resource)`, in this order",
    "expected single entity uid": "test for one of several tools with `action in [ … ]`",
    "expected an entity uid": 'write `Action::"tool"`, `Agent::"name"` or `System::"name"`',
    "invalid variable: (null|None|nil)": "test for an absent value with `has`",
    "invalid variable: (True|False|TRUE|FALSE)": "write `true` or `false`",
    "invalid variable|has no fields or methods": (
        "read values from `context`, as in `context.params.amount`, and put text in quotes"
    ),
    "`(size|length|len|count|sum)` is not a valid": "count or add in a derived fact",
    "`(startsWith|endsWith|matches|includes)` is not a valid": 'match text with `like "prefix*"`',
    "is not a valid method": (
        "a decimal has `lessThan`, `lessThanOrEqual`, `greaterThan` and `greaterThanOrEqual`, "
        "and a set has `contains`, `containsAll`, `containsAny` and `isEmpty`"
    ),
    "division|remainder|modulo": "compute the value in a derived fact",
    "not a valid escape": r"write a backslash as `\\`",
}


def _strip_strings_and_comments(text: str) -> str:
    def replace_token(token: re.Match[str]) -> str:
        if token.group().startswith('"'):
            return '""' if token["closing_quote"] else '"'
        return "" if token.group().startswith("//") else token.group()

    return _TOKEN.sub(replace_token, text)


def _find_remedy(text: str, message: str) -> str:
    code = _strip_strings_and_comments(text)[:_MAX_SEARCHED_CHARACTERS]
    for patterns, subject in (
        (_REMEDIES_BY_CODE_PATTERN, code),
        (_REMEDIES_BY_MESSAGE_PATTERN, message),
    ):
        for pattern, remedy in patterns.items():
            if re.search(pattern, subject):
                return remedy
    for opening, closing in ("()", "[]", "{}"):
        if code.count(opening) != code.count(closing):
            return f"`{opening}` and `{closing}` are not balanced"
    return "a policy has the form `permit (principal, action, resource) when { … };`"


def _split_invalid_text(first_line: int, source: str) -> Iterator[tuple[int, str]]:
    """Split where a policy seems to start, even without a `;` before it."""
    starts = [0]
    has_body = False
    previous_text = ""
    depth = 0
    for token in _TOKEN.finditer(source):
        text = token.group()
        if text.startswith("//"):
            continue
        is_policy_start = text == "@" or (text in _EFFECTS and previous_text != ".")
        if has_body and (is_policy_start or (previous_text == ";" and depth <= 0)):
            starts.append(token.start())
            has_body = False
            depth = 0
        has_body = has_body or text in (*_EFFECTS, ";")
        depth += (text == "{") - (text == "}")
        previous_text = text
    line = first_line
    for start, end in zip(starts, [*starts[1:], len(source)], strict=True):
        yield line, source[start:end]
        line += source.count("\n", start, end)


def _try_parsing(file: str, line: int, text: str) -> Policy | PolicyError:
    try:
        return parse_policy(file, line, text)
    except PolicyError as error:
        return error


def _recover_policies(file: str, first_line: int, source: str) -> Iterator[Policy | PolicyError]:
    for line, text in _split_invalid_text(first_line, source):
        is_terminated = _strip_strings_and_comments(text).rstrip().endswith(";")
        result = _try_parsing(file, line, text if is_terminated else f"{text}\n;")
        if isinstance(result, PolicySyntaxError):
            yield PolicyError(file, line, f"{result}; {_find_remedy(text, str(result))}")
            continue
        if not is_terminated:
            yield PolicyError(file, line, _MISSING_SEMICOLON_MESSAGE)
        yield result


def _parse_file(file: str, source: str) -> Iterator[Policy | PolicyError]:
    parsed = (
        (statement, _try_parsing(file, statement.line, statement.text))
        for statement in split_statements(source)
    )
    for is_invalid, group in groupby(parsed, lambda pair: isinstance(pair[1], PolicySyntaxError)):
        if not is_invalid:
            yield from (result for _, result in group)
            continue
        statements, results = zip(*islice(group, _MAX_ERROR_COUNT), strict=True)
        first = statements[0]
        last = statements[-1]
        invalid_text = source[first.offset : last.offset + len(last.text)]
        recovered = list(
            islice(_recover_policies(file, first.line, invalid_text), _MAX_ERROR_COUNT)
        )
        # The services split at `;` alone, so what they cannot parse must never count as valid.
        has_error = any(isinstance(result, PolicyError) for result in recovered)
        yield from recovered if has_error else results
        if len(statements) == _MAX_ERROR_COUNT:
            return


def parse_valid_policies(files: Mapping[str, str]) -> tuple[list[Policy], list[PolicyError]]:
    """Return the policies in `files` that can be parsed, and an error for each of the others."""
    policies: list[Policy] = []
    errors: list[PolicyError] = []
    for file in sorted(files):
        for result in _parse_file(file, files[file]):
            if isinstance(result, Policy):
                policies.append(result)
                continue
            errors.append(result)
            if len(errors) == _MAX_ERROR_COUNT:
                message = f"nothing after these {_MAX_ERROR_COUNT} errors was checked"
                return policies, [*errors, PolicyError(file, result.line, message)]
    return policies, errors
