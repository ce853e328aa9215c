"""A whole training job: its stages, its files, and resuming."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from oodarena.base.errors import InputError, require
from oodarena.base.files import holding
from oodarena.base.versions import library_versions
from oodarena.base.workers import Workers
from oodarena.detectors.networks.build import PixelInput
from oodarena.loading.assembly import assembled, joined, normalization_of, returning_logits
from oodarena.loading.methods import bound, given, reporting
from oodarena.loading.weights import Card, load_weights, save_weights
from oodarena.training.batches import TrainingData
from oodarena.training.loop import run_updates, seconds_for_each_update
from oodarena.training.plan import Plan
from oodarena.training.trainer import Trainer

Weights = tuple[dict[str, Tensor], Card]


@dataclass(frozen=True)
class Job:
    plan: Plan
    suite: str
    classes: int
    data: TrainingData
    path: Path
    workers: Workers
    overwrite: bool = False
    compile: bool = False
    quiet: bool = False

    @property
    def resume_path(self) -> Path:
        return self.path.with_suffix(".unfinished.safetensors")

    def card(self) -> Card:
        plan, shape = self.plan, list(self.data.images.shape[1:])
        recipe, data = plan.recipe.for_card(), dict(self.data.fingerprints)
        if not plan.uses_outliers:
            data.pop("outliers", None)
        if not plan.learns:
            recipe = {name: recipe[name] for name in ("arch", "normalize", "reject_classes", "seed")}
        if plan.wrapped:
            data["classifier"] = plan.wrapped.fingerprint
        return Card(
            plan.name,
            self.suite,
            shape,
            self.classes,
            recipe,
            data,
            versions=library_versions(),
            score=plan.method.score,
            settings=plan.settings,
            stages={name: replace(self, plan=stage).card() for name, stage in plan.stages.items()},
            code=plan.code,
            needs=plan.needs,
        )

    def stage(self, name: str, plan: Plan) -> "Job":
        """Its file is named after all that decides it, so the jobs in one folder share it."""
        stage = replace(self, plan=plan)
        return replace(stage, path=self.path.with_name(f"{name}-{stage.card().key}.safetensors"))


def run_job(job: Job, wait: bool = False) -> Weights:
    """Train, or carry on training, and return the finished weights."""
    with _held(job, wait):
        saved = job.workers.share(lambda: _saved_progress(job))
        if saved and saved[1].finished:
            return saved
        plan, card = job.plan, saved[1] if saved else job.card()
        with reporting(card):
            own = plan.own_network(card)
            if plan.recipe.id_only_epochs and not saved:
                _start_from(own, run_job(job.stage("id-only", plan.id_only_stage()), wait=True)[0])
            stages, card = _finished_stages(job, card)
            network = joined(plan.method, card, own, stages)
            if plan.learns:
                trainer = _trainer(job, card, network, stages)
                if saved:
                    trainer.restore(saved[0])
                card = run_updates(trainer, card, job.resume_path, job.path.stem, job.quiet)
        card = replace(card, finished=True)
        if job.workers.leads:
            save_weights(job.path, network.state_dict(), card)
            job.resume_path.unlink(missing_ok=True)
        return network.state_dict(), card


def seconds_left(job: Job, counted: set[str]) -> float:
    """From a few updates of each unfinished stage, on a network that is thrown away."""
    saved, card, plan = job.workers.share(lambda: _saved_progress(job)), job.card(), job.plan
    if (saved and saved[1].finished) or card.key in counted:
        return 0
    counted.add(card.key)
    earlier = plan.stages | ({"id-only": plan.id_only_stage()} if plan.recipe.id_only_epochs and not saved else {})
    seconds = sum(seconds_left(job.stage(name, stage), counted) for name, stage in earlier.items())
    if not plan.learns:
        return seconds
    with reporting(card):
        stages = {name: _frozen(stage, card.stages[name]) for name, stage in plan.stages.items()}
        network = joined(plan.method, card, plan.own_network(card), stages)
        trainer = _trainer(replace(job, compile=False), card, network, stages)
        return seconds + seconds_for_each_update(trainer) * (trainer.total_updates - (saved[1].updates if saved else 0))


def _frozen(plan: Plan, card: Card) -> nn.Module:
    return assembled(plan.method, card, plan.arch).requires_grad_(False)


def _finished_stages(job: Job, card: Card) -> tuple[dict[str, nn.Module], Card]:
    """Their frozen networks, and `card` with their logs."""
    networks, cards = {}, {}
    for name, plan in job.plan.stages.items():
        tensors, cards[name] = run_job(job.stage(name, plan), wait=True)
        networks[name] = _frozen(plan, cards[name])
        networks[name].load_state_dict(tensors)
    return networks, replace(card, stages=cards)


def _trainer(job: Job, card: Card, network: nn.Module, stages: dict[str, nn.Module]) -> Trainer:
    method = replace(job.plan.method, loss=bound(job.plan.method.loss, given(card)))
    helpers = {name: PixelInput(stage, normalization_of(card.stages[name])) for name, stage in stages.items()}
    channels_last = not card.has_own_layers
    network = returning_logits(network) if card.has_own_layers else network
    trainer = Trainer(network, method, job.plan.recipe, job.data, job.classes, job.workers, helpers, channels_last)
    if job.compile:
        trainer.model.compile()
    return trainer


@contextmanager
def _held(job: Job, wait: bool) -> Iterator[None]:
    with ExitStack() as stack:
        lock_file = job.path.with_name(f".{job.path.name}.lock")
        job.workers.share(lambda: stack.enter_context(holding(lock_file, job.path, wait)))
        yield


def _saved_progress(job: Job) -> Weights | None:
    wanted = job.card().job
    for path in (job.path, job.resume_path):
        if not path.exists():
            continue
        try:
            tensors, card = load_weights(path)
        except InputError:
            if job.overwrite:
                continue
            raise
        found = card.job if card else {}
        if card and found == wanted:
            return tensors, card
        differences = [
            f"other {name}" if name.endswith(" code") else f"{name} {found.get(name)}, not {wanted.get(name)}"
            for name in wanted | found
            if found.get(name) != wanted.get(name)
        ]
        require(
            job.overwrite,
            f"{path} was trained with {'; '.join(differences[:3])}. "
            "Choose another --out or --label, or pass --overwrite",
        )
    return None


def _start_from(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """Copy the first stage's weights. The rows of the reject classes keep their fresh values."""
    for name, tensor in network.state_dict().items():
        (tensor[: len(weights[name])] if tensor.ndim else tensor).copy_(weights[name])
