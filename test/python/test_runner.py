"""The runner of the SQL files refuses a record that a typo would satisfy."""

import pytest

from harness.sqllogic import Runner

pytestmark = pytest.mark.only("sqlite")


def run(lake, folder, record):
    path = folder / "record.test"
    path.write_text(f"statement error\n{record}\n")
    Runner(path, lake, folder).run()


@pytest.mark.parametrize(
    "record",
    [
        "FROM typo",
        "FROM typo\n----\n${BAD_INPUT}",
        "FROM typo\n----\nCatalog Error",
        "FROM typo\n----\n${BAD_INPUT} | no such thing",
        "FROM a;\n-> does not exist\nFROM typo\n----\n${BAD_INPUT}",
    ],
)
def test_an_error_needs_a_cause(lake, tmp_path, record):
    with pytest.raises(pytest.fail.Exception, match="say why this must fail: FROM typo"):
        run(lake, tmp_path, record)


def test_a_cause_belongs_to_the_statement_before_it(lake, tmp_path):
    record = "SELECT error('first');\n-> first\nSELECT error('second')\n-> {}\n----\n${{BAD_INPUT}}"
    run(lake, tmp_path, record.format("second"))
    with pytest.raises(pytest.fail.Exception, match="expected 'first'"):
        run(lake, tmp_path, record.format("first"))
