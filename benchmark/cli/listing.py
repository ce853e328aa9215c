"""`bench list`."""

import click


@click.command("list")
def list_names() -> None:
    """Show what can be named."""
    from importlib.metadata import entry_points

    from oodarena.attacks.registry import ATTACKS, BATTERIES, THREATS
    from oodarena.base.radius import format_radius
    from oodarena.data.catalogue import BALANCED, DOWNLOADS, EMBEDDED, GENERATED, cache_path
    from oodarena.data.suites import SUITES
    from oodarena.detectors.methods import METHODS
    from oodarena.detectors.networks.names import ARCHITECTURES
    from oodarena.detectors.scores import SCORES
    from oodarena.stats.names import KINDS

    sections = {
        "Detectors (--detector)": {
            name: entry.summary + f" ({entry.paper})" * bool(entry.paper) for name, entry in METHODS.items()
        },
        "Suites (--suite)": {
            name: f"{suite.id} against {', '.join(suite.ood)}; eps {format_radius(suite.eps)}"
            for name, suite in SUITES.items()
        },
        "Batteries (--attacks)": {
            name: ", ".join(attacks) or "clean scores only" for name, attacks in BATTERIES.items()
        },
        "Attacks (--attacks)": {name: attack.summary for name, attack in ATTACKS.items()},
        "Threats (--threat)": {name: threat.summary for name, threat in THREATS.items()},
        "Scores (--score)": {name: score.summary + "; fitted" * score.fitted for name, score in SCORES.items()},
        "Networks (--arch)": ARCHITECTURES | {"resnet50, ...": "torchvision's classifiers, by their names there"},
        "Metrics (--metrics)": {name: kind.meaning.format("N") for name, kind in KINDS.items()},
        "Data sets (--id, --ood, --id-train, --outliers)": dict.fromkeys(EMBEDDED, "embedded")
        | dict.fromkeys(GENERATED, "generated")
        | {name: f"{count:,} of each class of {source}" for name, (source, count) in BALANCED.items()}
        | {name: "on disk" if cache_path(name).is_file() else "downloaded on first use" for name in DOWNLOADS},
    }
    sections["Installed plug-ins"] = {
        entry.name: f"{kind} {entry.value}"
        for kind in ("detector", "method", "attack", "score", "network")
        for entry in entry_points(group=f"oodarena.{kind}s")
    }
    formatter = click.HelpFormatter(width=100)
    for title, entries in ((title, entries) for title, entries in sections.items() if entries):
        with formatter.section(title):
            formatter.write_dl(list(entries.items()))
    click.echo(formatter.getvalue(), nl=False)
