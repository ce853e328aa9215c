"""`bench run`."""

import time
from pathlib import Path
from typing import Any

import click

from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.registry import ATTACKS, BATTERIES, NORMS, THREATS
from oodarena.base.options import listed
from oodarena.cli.options import (
    UNTRUSTED,
    emit,
    flag,
    given,
    is_first_worker,
    machine_options,
    model_options,
    option,
    output_options,
)
from oodarena.cli.sections import Sectioned, section
from oodarena.report.formats import choose_format


@click.command(cls=Sectioned)
@section(
    "Detector",
    model_options,
    option("--arch", "NAME", "The network: wrn-40-4, resnet50, timm:NAME, hf:NAME, FILE.py:NAME."),
    option("--score", "NAME", "Such as energy or knn:k=10. Several give a run each.", multiple=True),
)
@section(
    "Images",
    option("--suite", "NAME|FILE.toml", "fashion (the default), cifar10-lite, cifar10, cifar100 or svhn."),
    option("--id", "PATH", "Your ID test images: a folder, .npz, .npy or image list."),
    option("--ood", "NAME=PATH", "Your OOD images. Repeat it for more sets.", multiple=True),
    option("-n", "N|all", "Images from each OOD set. Default: 128 for fashion, else 256."),
)
@section(
    "Attack",
    option("--attacks", "NAME,NAME", f"{', '.join(BATTERIES)}; {', '.join(ATTACKS)}; FILE.py:NAME.", multiple=True),
    option("--eps", "R[,R...]", "The radius in [0, 1] pixels, such as 8/255. A list gives a curve.", multiple=True),
    option("--time-limit", "TIME", "Finish the largest sample that fits in this, such as 10m."),
)
@section(
    "Reading the model",
    option("--normalize", "NAME|MEAN:STD", "What the network expects: cifar, imagenet, none or R,G,B:R,G,B."),
    option("--classes", "K", "How many outputs are real classes; the rest reject.", type=int),
    option("--logits", "NAME", "Which of the model's outputs are the logits: a name or a position."),
    option("--features", "LAYER", "What scores read: LAYER, LAYER:input or output. Default: the head's input."),
    option("--checkpoint-key", "NAME", "Which of several state dicts in the checkpoint."),
)
@section(
    "Reading the images",
    option("--id-train", "PATH", "ID training images, for scores that are fitted."),
    option("--sets", "NAME,NAME", "Only these of the suite's OOD sets."),
    option("--size", "SIDE|HxW|CxHxW", "Resize and crop to this. Default: the model's or the ID images' size."),
    option("--resize", "SIDE", "Resize the shorter side to this before the crop to --size."),
    option("--interpolation", "NAME", "Such as bilinear or bicubic."),
    option("--class-map", "FILE", "Class names in the order of the outputs, as lines or as JSON."),
    option("--image-root", "DIR", "The folder that the paths in image lists start from."),
)
@section(
    "More on the attack",
    option("--threat", "|".join(THREATS), "What the attacker may do. Default: ball."),
    option("--norm", "|".join(NORMS), "Default: linf."),
    flag("--quantize", "Keep attacked images 8-bit, as they would be in a file."),
    option("--budget", "N", f"The most gradients that race spends on an image. Default: {DEFAULT_BUDGET}.", type=int),
    flag("--attack-id", "Also attack ID images, to raise false alarms."),
    flag("--robust-accuracy", "Also measure the classifier's accuracy under AutoAttack."),
    flag("--certify/--no-certify", "Also prove a floor under the worst case. Default: for good and prood."),
    option(
        "--adversarial", "NAME=FILE.npz", "Add images attacked elsewhere: arrays clean and adversarial.", multiple=True
    ),
    option("--seed", "N", "Seeds the attacks. Default: 0.", type=int),
)
@section(
    "Results",
    option("--out", "DIR", "The run folder. Default: runs/SUITE/LABEL."),
    option("--label", "TEXT", "The run's name in tables."),
    flag("--overwrite", "Measure again, and replace the run that is in the folder."),
    option("--threshold", "VALUE", "Also measure this deployed threshold, in the score's own units."),
    output_options,
)
@section(
    "Machine",
    flag("--force", "Go on although the preflight has doubts."),
    option("--batch-size", "N", "Default: chosen from the network's size.", type=int),
    option("--precision", "auto|float32|reduced", "Of the search. Reported scores are always float32."),
    machine_options,
)
def run(format: str | None, output: Path | None, metrics: tuple[str, ...], intervals: bool, **options: Any) -> None:
    """Attack a detector and print its table. Repeat the command to resume."""
    began = time.monotonic()
    from oodarena.report.selection import Selection
    from oodarena.run.request import Request
    from oodarena.store.folder import require_not_a_runs_file

    request, chosen_format = Request(**given(options)), choose_format(format, output)
    selection = Selection(listed(metrics), intervals=intervals)
    if output:
        require_not_a_runs_file(output, Path(request.out).expanduser() if request.out else None)

    from oodarena.report.comparison import Comparison
    from oodarena.run.session import evaluate_runs

    runs = evaluate_runs(request, began)
    if is_first_worker():
        emit(Comparison(runs, selection).render(chosen_format, detailed=True), output)
        if any(each.info.trust.verdict == "untrusted" for each in runs):
            click.echo(
                "The attacks cannot be trusted on this detector: its true worst case may be far lower.", err=True
            )
            raise SystemExit(UNTRUSTED)
