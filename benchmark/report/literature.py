"""Other people's published numbers, always apart from ours: their networks, data and attacks differ."""

from collections.abc import Iterator

import pandas as pd

from oodarena import results
from oodarena.report.table import Field, Section, Table


def read_literature() -> pd.DataFrame:
    return pd.read_csv(results.ROOT / "literature.csv", dtype=str, keep_default_na=False)


def literature_sections() -> Iterator[Section]:
    for (source, place), paper in read_literature().groupby(["source", "table"], sort=False):
        tables = []
        for (in_dist, ood_set, network), rows in paper.groupby(["in_dist", "ood_set", "architecture"], sort=False):
            attacked = rows["epsilon"] != "0"
            columns = rows["metric"] + (" at ε = " + rows["epsilon"] + ", " + rows["condition"]).where(attacked, "")
            values = dict(zip(zip(rows["method"], columns, strict=True), rows["value"], strict=True))
            body = [
                [Field(method), *(Field(values.get((method, name), "-")) for name in columns.unique())]
                for method in rows["method"].unique()
            ]
            title = f"{in_dist}{f' against {ood_set}' * bool(ood_set)}; network: {network}"
            tables.append(Table(title, ["Method", *columns.unique()], body))
        conventions = paper.drop_duplicates("metric")
        notes = [
            f"{metric}: {convention}."
            for metric, convention in zip(conventions["metric"], conventions["convention"], strict=True)
        ]
        yield Section(f"Other protocols, not comparable with ours: {source}, {place}", tables, notes)


def literature_frame() -> pd.DataFrame:
    """In the columns of the long table, with each paper's own names for metrics and attacks."""
    rows = read_literature()
    renamed = rows.rename(columns={"method": "detector", "in_dist": "suite", "epsilon": "eps", "condition": "attack"})
    label = rows["source"] + ", " + rows["table"] + " (" + rows["convention"] + ")"
    kept = renamed[["detector", "suite", "eps", "ood_set", "attack", "metric"]]
    return kept.assign(label=label, source="literature", trusted="unchecked", value=rows["value"].astype(float))
