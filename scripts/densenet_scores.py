"""The scores on DICE's DenseNet, clean and under race. It has no reject class, so `reject` does not apply."""

from other_authors import options_for

from oodarena import evaluate, render, results
from oodarena.data.sources import load_images
from oodarena.detectors.scores import SCORES

ID_IMAGES, OOD_IMAGES = 1000, 64


def main() -> None:
    ids = load_images("cifar10-test", "the ID images")[:ID_IMAGES]
    options = options_for("densenet") | {"id": (ids.levels(), ids.labels), "n": OOD_IMAGES, "label": "densenet"}
    runs = evaluate(**options, score=[name for name in SCORES if name != "reject"])
    chosen = {"sets": "mixed", "attacks": "clean,worst", "metrics": "auc,tpr95,gradients"}
    (results.ROOT / "densenet-scores.csv").write_text(render(runs, format="csv", **chosen), "utf-8")
    print(render(runs, format="markdown", **chosen))


if __name__ == "__main__":
    main()
