"""Passes and failures: as a data frame, as text and as JUnit XML."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from xml.etree import ElementTree

import pandas as pd
from tabulate import tabulate

from oodarena.base.arrays import Array
from oodarena.report.table import printable


@dataclass(frozen=True)
class Outcome:
    cell: str
    passed: bool
    reason: str = ""
    value: float = math.nan
    reference: float = math.nan
    checked: bool = True


def unchecked(cell: str, reason: str) -> Outcome:
    return Outcome(cell, True, reason, checked=False)


def counted(cell: str, good: Array, reason: str) -> Outcome:
    """A check that every image must pass."""
    return Outcome(cell, bool(good.all()), reason, good.sum(), len(good))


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
            "FAIL" if not each.passed else "pass" if each.checked else "not checked",
            printable(each.cell),
            _number(each.value),
            _number(each.reference),
            printable(each.reason),
        ]
        for each in sorted(outcomes, key=lambda each: (not each.passed, not each.checked))
        if not (each.passed and failures_only)
    ]
    failed = sum(not each.passed for each in outcomes)
    table = [tabulate(rows, ["", "Cell", "Value", "Reference", ""], disable_numparse=True), ""] if rows else []
    made = sum(each.checked for each in outcomes)
    verdict = f"FAILED: {failed} of {made} checks." if failed else f"All {made} checks passed."
    return "\n".join([*table, verdict + f" {len(outcomes) - made} could not be made." * (made < len(outcomes)), ""])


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
