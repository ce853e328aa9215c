from oodarena.audit.regression import SAMPLE_SIZES
from scripts.readme_tables import README, with_current_tables


def test_the_tables_are_those_of_the_published_runs():
    text = README.read_text("utf-8")
    assert all(f"<!-- results: {suite} -->\n| " in text for suite in SAMPLE_SIZES)
    assert with_current_tables(text) == text
    assert with_current_tables(text.replace("trusted |", "perfect |")) == text
