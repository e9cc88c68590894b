"""`YamlEditor` changes what a patch names, and keeps every comment and all other text."""

import pytest
from ruamel.yaml import YAML

from remit_cli.suggest.yaml_editor import YamlEditor

REMOVE_B = (["tools"], {"b": None})
LIMIT_A = (["tools", "a"], {"params": {"n": {"max": 5}}})


def edit_text(text, *patches):
    editor = YamlEditor(text)
    for path, patch in patches:
        assert editor.add_patch(path, patch)
    return editor.render_text()


@pytest.mark.parametrize(
    ("text", "patch", "expected"),
    [
        ("tools: {a: {}, b: {}, c: {}}", REMOVE_B, "tools: {a: {}, c: {}}"),
        ("tools: {a: {}, b: {}}  # two\n", REMOVE_B, "tools: {a: {}}  # two\n"),
        ("tools: {b: *shared, a: {}}", REMOVE_B, "tools: {a: {}}"),
        (
            "tools:\n  a: {}\n  b: {}\n\n# Next\nnext: 1.10\n",
            REMOVE_B,
            "tools:\n  a: {}\n\n# Next\nnext: 1.10\n",
        ),
        (
            "tools:\n  b:  # one\n    # two\n    x: '# text'  # three\n  a: {}\n",
            REMOVE_B,
            "tools:\n  # one\n  # two\n  # three\n  a: {}\n",
        ),
        ("tools: {\n  a: {},\n  b: {},  # b\n}", REMOVE_B, "tools: {\n  a: {},\n  # b\n}"),
        ("tools: {a: {}}", LIMIT_A, 'tools: {a: {params: {"n": {max: 5}}}}'),
        (
            "tools:\n  a:\n    rows: {}  # rows",
            LIMIT_A,
            'tools:\n  a:\n    rows: {}  # rows\n    params: {"n": {max: 5}}',
        ),
        (
            "tools: {a: {params: {n: {max: 9}}}}  # nine",
            LIMIT_A,
            "tools: {a: {params: {n: {max: 5}}}}  # nine",
        ),
        (
            "a:\n  one_of:\n  - x  # first\n  - y\nb: 1\n",
            (["a"], {"one_of": ["x"]}),
            "a:\n  one_of: # first\n    [x]\nb: 1\n",
        ),
        (
            "a:\n  text: |\n    line\n\nb: 1\n",
            (["a"], {"max": "0.5"}),
            'a:\n  text: |\n    line\n  max: "0.5"\n\nb: 1\n',
        ),
    ],
)
def test_only_the_patched_text_changes(text, patch, expected):
    assert edit_text(text, patch) == expected


def test_an_entry_is_added_after_a_mapping_that_loses_its_last_entry():
    text = edit_text("tools:\n  a: {}\n  b: {}\n", REMOVE_B, ([], {"budgets": {"EUR": 5}}))

    assert text == "tools:\n  a: {}\nbudgets: {EUR: 5}\n"


@pytest.mark.parametrize(
    ("text", "patch"),
    [
        ("tools: &all {a: {}, b: {}}\nother: *all", REMOVE_B),
        ("all: &all {a: {}, b: {}}\ntools: *all", LIMIT_A),
        ("all: &all {b: {}}\ntools: {<<: *all, b: {}}", REMOVE_B),
        ("tools: {b: {params: &shared {}}, a: {params: *shared}}", REMOVE_B),
        ("tools: {b: {params: &shared {}}, a: {params: *shared}}", LIMIT_A),
        ("tools: {c: {}}", LIMIT_A),
        ("tools: {c: {}}", REMOVE_B),
        ("tools: [a, b]", REMOVE_B),
    ],
)
def test_text_that_is_shared_or_missing_is_not_patched(text, patch):
    editor = YamlEditor(text)

    assert not editor.add_patch(*patch)
    assert editor.render_text() == text


def test_a_value_stays_text():
    values = ["a, b", "x: y", "true", "007", "*a", "# b", "line\nbreak", "é😀\u2028\x85", "y\n", ""]

    text = edit_text("a: {}", (["a"], {"one_of": values}))

    assert YAML(typ="safe", pure=True).load(text) == {"a": {"one_of": values}}
