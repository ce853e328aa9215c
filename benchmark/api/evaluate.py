"""`oodarena.evaluate`."""

import inspect
from collections.abc import Callable
from typing import ParamSpec

import pandas as pd

from oodarena.report.comparison import Comparison
from oodarena.report.selection import Selection
from oodarena.run.request import Request
from oodarena.run.session import evaluate_runs

P = ParamSpec("P")


def _taking_the_fields_of(request: Callable[P, Request]) -> Callable[P, pd.DataFrame]:
    def evaluate(*args: P.args, **options: P.kwargs) -> pd.DataFrame:
        """Attack a detector, write its run folder, and return its figures as a long table.

        The arguments are the options of `bench run`. `detector` and `model` may also be functions or modules, and
        images may be arrays, tensors, pairs of images and labels, or torch data sets. `attrs["runs"]` of the result
        lists the run folders. Bad input raises `oodarena.InputError`.
        """
        return Comparison(evaluate_runs(request(*args, **options)), Selection()).frame()

    evaluate.__signature__ = inspect.signature(request).replace(return_annotation=pd.DataFrame)  # type: ignore[attr-defined]
    return evaluate


evaluate = _taking_the_fields_of(Request)
