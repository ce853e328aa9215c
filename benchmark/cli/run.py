"""`bench run`."""

from pathlib import Path
from typing import Any

import click

from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.registry import ATTACKS, BATTERIES
from oodarena.cli.options import UNTRUSTED, emit, given, is_first_worker, machine_options, model_options, output_options
from oodarena.report.formats import choose_format


@click.command()
@model_options
@click.option("--arch", metavar="NAME", help="The checkpoint's network, such as wrn-40-4, densenet-100 or resnet50.")
@click.option(
    "--normalize", metavar="cifar|imagenet|none|R,G,B:R,G,B", help="The mean and std that the network expects."
)
@click.option("--classes", type=int, metavar="K", help="How many outputs are real classes; the rest reject.")
@click.option(
    "--score", multiple=True, metavar="NAME[:KEY=VALUE]", help="Such as energy or knn:k=10. Several give a run each."
)
@click.option("--features", metavar="LAYER", help="The layer that scores read. Default: the last linear layer's input.")
@click.option(
    "--suite", metavar="NAME|FILE.toml", help="fashion (the default), cifar10-lite, cifar10, cifar100 or svhn."
)
@click.option("--id", metavar="PATH", help="Your ID test images: a folder, .npz, .npy or image list.")
@click.option("--ood", multiple=True, metavar="NAME=PATH", help="Your OOD images. Repeat it for more sets.")
@click.option("--id-train", metavar="PATH", help="ID training images, for scores that are fitted.")
@click.option("--sets", metavar="NAME,NAME", help="Only these of the suite's OOD sets.")
@click.option("--size", metavar="SIDE|HxW|CxHxW", help="Resize and crop to this. Default: the ID images' size.")
@click.option("--resize", metavar="SIDE", help="Resize the shorter side to this before the crop to --size.")
@click.option("--interpolation", metavar="NAME", help="Such as bilinear or bicubic.")
@click.option("--class-map", metavar="FILE", help="Class names in the order of the outputs, as lines or as JSON.")
@click.option("--checkpoint-key", metavar="NAME", help="Which of several state dicts in the checkpoint.")
@click.option("--image-root", metavar="DIR", help="The folder that the paths in image lists start from.")
@click.option("-n", metavar="N|all", help="Images from each OOD set. Default: 128 for fashion, else 256.")
@click.option(
    "--attacks", multiple=True, metavar="NAME,NAME", help=f"{', '.join(BATTERIES)}, or any of {', '.join(ATTACKS)}."
)
@click.option(
    "--eps", multiple=True, metavar="R[,R...]", help="The radius in [0, 1] pixels, such as 8/255. A list gives a curve."
)
@click.option("--norm", metavar="linf|l2", help="Default: linf.")
@click.option(
    "--budget",
    type=int,
    metavar="N",
    help=f"The most gradients that race spends on an image. Default: {DEFAULT_BUDGET}.",
)
@click.option("--attack-id", is_flag=True, help="Also attack ID images, to raise false alarms.")
@click.option("--robust-accuracy", is_flag=True, help="Also measure the classifier's accuracy under AutoAttack.")
@click.option("--seed", type=int, help="Seeds the attacks. Default: 0.")
@click.option("--out", metavar="DIR", help="The run folder. Default: runs/SUITE/LABEL.")
@click.option("--label", help="The run's name in tables.")
@click.option("--overwrite", is_flag=True, help="Replace the run that is in the folder.")
@click.option("--force", is_flag=True, help="Go on although the preflight has doubts.")
@click.option("--batch-size", type=int, metavar="N", help="Default: chosen from the network's size.")
@click.option("--precision", metavar="auto|float32|reduced", help="Of the search. Reported scores are always float32.")
@machine_options
@output_options
def run(format: str | None, output: Path | None, metrics: tuple[str, ...], intervals: bool, **options: Any) -> None:
    """Attack one detector and print its table. Repeat the command to resume."""
    from oodarena.base.options import listed
    from oodarena.report.selection import Selection
    from oodarena.run.request import Request

    request, chosen_format = Request(**given(options)), choose_format(format, output)
    selection = Selection(listed(metrics), intervals=intervals)

    from oodarena.report.comparison import Comparison
    from oodarena.run.runner import evaluate_runs

    runs = evaluate_runs(request)
    if is_first_worker():
        emit(Comparison(runs, selection).render(chosen_format, detailed=True), output)
        if any(each.info.trust.verdict == "untrusted" for each in runs):
            click.echo(
                "The attacks cannot be trusted on this detector: its true worst case may be far lower.", err=True
            )
            raise SystemExit(UNTRUSTED)
