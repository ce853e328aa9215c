"""Passes and failures: as a data frame, as text and as JUnit XML."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from xml.etree import ElementTree

import pandas as pd
from tabulate import tabulate

from oodarena.audit.gate import Outcome
from oodarena.report.table import printable


def outcomes_frame(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    return pd.DataFrame([asdict(outcome) for outcome in outcomes])


def _outcomes(frame: pd.DataFrame) -> list[Outcome]:
    return [Outcome(*row) for row in frame.itertuples(index=False)]


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6g}" if value == round(value) else f"{value:.3f}"


def outcomes_text(frame: pd.DataFrame, failures_only: bool) -> str:
    outcomes = _outcomes(frame)
    rows = [
        [
            "pass" if each.passed else "FAIL",
            printable(each.cell),
            _number(each.value),
            _number(each.reference),
            printable(each.reason),
        ]
        for each in sorted(outcomes, key=lambda each: not each.passed)
        if not (each.passed and failures_only)
    ]
    failed = sum(not each.passed for each in outcomes)
    table = [tabulate(rows, ["", "Cell", "Value", "Reference", ""], disable_numparse=True), ""] if rows else []
    return "\n".join(
        [
            *table,
            f"FAILED: {failed} of {len(outcomes)} checks." if failed else f"All {len(outcomes)} checks passed.",
            "",
        ]
    )


def as_junit(frame: pd.DataFrame) -> str:
    outcomes = _outcomes(frame)
    counts = {"tests": str(len(outcomes)), "failures": str(sum(not each.passed for each in outcomes))}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="oodarena")
    for each in outcomes:
        case = ElementTree.SubElement(suite, "testcase", classname="oodarena", name=printable(each.cell))
        if not each.passed:
            numbers = f" ({_number(each.value) or 'none'} against {_number(each.reference)})" * (
                not math.isnan(each.reference)
            )
            ElementTree.SubElement(case, "failure", message=printable(each.reason) + numbers)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
