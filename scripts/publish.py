"""Measure a suite's shipped detectors, and put their runs into results/. The work is done in runs/, so it resumes.

Usage: python scripts/publish.py SUITE [DETECTOR...]. Then run scripts/readme_tables.py.

A published column stays if its attack's version, the weights and the images are unchanged, since the paper's battery
takes most of the time. `bench check` measures such columns again too.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from oodarena import evaluate, results
from oodarena.attacks.registry import ATTACKS, BATTERIES
from oodarena.detectors.methods import METHODS
from oodarena.store.folder import has_run
from oodarena.store.formats import read_run, write_record
from oodarena.store.record import CLEAN, Run

BATTERY = BATTERIES["standard"]
VARIANT_IMAGES = {"fashion": 128, "cifar10-lite": 64}


def measured(method: str, suite: str, **options: Any) -> Run:
    (folder,) = evaluate(method, suite=suite, precision="float32", **options).attrs["runs"]
    return read_run(Path(folder))


def is_of_the_same(old: Run, new: Run) -> bool:
    def subject(run: Run) -> object:
        info, images = run.info, {name: group.hashes.tolist() for name, group in run.groups.items()}
        return info.fingerprints["weights"], info.score, info.norm, info.eps, info.seed, images

    return subject(old) == subject(new)


def with_columns_of(old: Run, new: Run, kept: list[str]) -> Run:
    groups = dict(new.groups)
    for name, group in new.ood.items():
        columns = {attack: old.groups[name].columns[attack] for attack in kept} | group.columns
        groups[name] = replace(group, columns={each: columns[each] for each in (CLEAN, *BATTERY)} | columns)
    info = replace(
        new.info,
        attacks=list(BATTERY),
        attack_versions={attack: old.info.attack_versions[attack] for attack in kept} | new.info.attack_versions,
        seconds={attack: old.info.seconds[attack] for attack in kept} | new.info.seconds,
    )
    return replace(new, info=info, groups=groups)


def main_run(method: str, suite: str) -> Run:
    target = results.RUNS / suite / method
    old = read_run(target) if has_run(target) else None
    versions = old.info.attack_versions if old else {}
    kept = [name for name in BATTERY if not ATTACKS[name].thorough and versions.get(name) == ATTACKS[name].version]
    run = measured(method, suite, attacks=[name for name in BATTERY if name not in kept])
    if old and kept:
        run = with_columns_of(old, run, kept) if is_of_the_same(old, run) else measured(method, suite)
    return run


def publish(method: str, suite: str) -> None:
    for variant, options in results.VARIANTS.items():
        run = measured(method, suite, n=VARIANT_IMAGES[suite], **options) if variant else main_run(method, suite)
        write_record(results.RUNS / suite / f"{method}{variant}", run.info, run.groups)


if __name__ == "__main__":
    for name in sys.argv[2:] or METHODS:
        publish(name, sys.argv[1])
