"""Reading the lists of business objects that `remit reconcile` takes."""

import pytest

from remit import RemitError
from remit_cli.object_id_reader import read_object_ids


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("007\nr-2\n", None),
        ("\ufeff007 \r\n\r\nr-2", None),
        ("id,total\n007,1\nr-2,2\n007,1\n", "id"),
        ('Refunds, January\n\ntotal; ID \n"1,5";007\n;\n2;"r-2"\n', "id"),
        ("total\tid\r\n1\t007\r\ntotal\tid\r\n2\tr-2\r\n", "id"),
    ],
)
def test_lists_are_read_in_the_formats_that_people_save(tmp_path, text, column):
    path = tmp_path / "list"
    path.write_bytes(text.encode())
    assert read_object_ids(path, column) == ["007", "r-2"]


@pytest.mark.parametrize(
    ("data", "column", "cause"),
    [
        (b"id,total\n1,2\n", None, "--column"),
        (b"id\n2.00E+11\n", "id", "rounded"),
        (b"a,b\n", "id", "no row has a column"),
        ("id\n1".encode("utf-16"), "id", "UTF-8"),
    ],
)
def test_an_ambiguous_list_names_the_cause(tmp_path, data, column, cause):
    path = tmp_path / "list"
    path.write_bytes(data)
    with pytest.raises(RemitError, match=cause):
        read_object_ids(path, column)
