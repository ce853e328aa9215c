"""DiTing on `fashion` over three seeds: as it is, without attacked ID images, and with one reject class."""

from typing import Any

from oodarena import evaluate, render, train

EPOCHS = 4
"""Half the shipped schedule."""
VARIANTS: dict[str, dict[str, Any]] = {
    "ours": {},
    "no-attacked-id": {"warm_up": EPOCHS},
    "one-reject-class": {"reject_classes": 1},
}


def main() -> None:
    weights = [
        train("ours", epochs=EPOCHS, seed=seed, label=f"{name}-seed{seed}", out="checkpoints/ablation", **settings)
        for seed in range(3)
        for name, settings in VARIANTS.items()
    ]
    runs = [
        evaluate(checkpoint=path, attacks="fast", attack_id=True, out=f"runs/ablation/{path.stem}") for path in weights
    ]
    print(render(runs, format="markdown", metrics="auc,tpr95", attacks="clean,worst"))


if __name__ == "__main__":
    main()
