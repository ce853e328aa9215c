import pytest

from oodarena.audit.regression import SAMPLE_SIZES
from scripts.readme_tables import PAGES, with_current_tables


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_published_runs(page):
    text = page.read_text("utf-8")
    assert all(f": {suite} -->\n| " in text for suite in SAMPLE_SIZES)
    assert with_current_tables(text.replace("| oe ", "| best ", 2)) == text
