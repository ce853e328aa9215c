"""Models by name, against timm's and transformers' own pipelines."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import constants, snapshot_download
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import oodarena
from oodarena import InputError
from oodarena.loading.choice import DetectorChoice
from oodarena.run.data_choice import DataChoice, resolve_suite
from oodarena.run.inputs import load_inputs, open_detectors
from tests.support import figure

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
# Fixed now, since each test gets a cache folder of its own.
os.environ.setdefault("HF_HOME", constants.HF_HOME)


def on_the_hub(name):
    try:
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"the hub cannot be reached for {name}: {type(error).__name__}")
    return name


def photographs(folder, count, scene=0):
    """Crops of odd sizes, upright and wide, as JPEG files."""
    random, whole = np.random.default_rng([*folder.encode()]), load_sample_images().images[scene]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (height, width), (top, left) = random.integers(150, 330, 2), random.integers(95, size=2) * (1, 3)
        Image.fromarray(whole[top : top + height, left : left + width]).save(f"{folder}/{number}.jpg")
    return [f"{folder}/{number}.jpg" for number in range(count)]


def seen_by(arch, checkpoint=None, score=None, **data):
    """The ID files in our order, and what our detector makes of them."""
    found = []

    def spy(model):
        return lambda seen: found.append(seen) or seen.features.sum(1)

    choice = DetectorChoice(arch=arch, checkpoint=checkpoint and Path(checkpoint), scores=(score or spy,))
    data = DataChoice(id="id", ood={"same": "id"}, **data)
    inputs = load_inputs(data, resolve_suite(data, choice), True)
    (detector,) = open_detectors(choice, inputs, torch.device("cpu"), True, ExitStack())
    detector.forward(torch.from_numpy(inputs.id.pixels()))
    return [Image.open(Path("id", name)) for name in inputs.id.names], found[-1]


def by_timm(model, images):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(image) for image in images])


def by_transformers(name, images, backend="pil"):
    return transformers.AutoImageProcessor.from_pretrained(name, backend=backend)(images, return_tensors="pt")


def near(expected):
    return pytest.approx(expected.detach().numpy(), abs=1e-3)


@pytest.fixture(autouse=True)
def no_gradients_in_the_references():
    with torch.no_grad():
        yield


def test_a_timm_classifier_agrees_with_timm():
    photographs("id", 4)
    model = timm.create_model(f"hf-hub:{on_the_hub(RESNET)}", pretrained=True).eval()
    for arch in ("timm:resnet18.a1_in1k", f"timm:{RESNET}"):
        images, seen = seen_by(arch)
        maps = model.forward_features(by_timm(model, images))
        assert seen.logits.numpy() == near(model.forward_head(maps))
        assert seen.features.numpy() == near(model.forward_head(maps, pre_logits=True))


def test_folders_with_some_of_a_thousand_classes_get_the_right_accuracy(bench, refused):
    files, info = photographs("all", 5) + photographs("more", 3, 1), timm.data.ImageNetInfo()
    model = timm.create_model(f"hf-hub:{on_the_hub(RESNET)}", pretrained=True).eval()
    labels = model(by_timm(model, map(Image.open, files))).argmax(1).tolist()
    labels[:2] = 0, 1
    for number, (file, label) in enumerate(zip(files, labels, strict=True)):
        name = "Goldfish" if label == 1 else info.index_to_label_name(label)
        os.renames(file, f"id/{name}/{number}.jpg")
    line = f"run --arch timm:{RESNET} --id id --ood smooth-noise -n 2 --attacks none --format csv --force"
    shown = bench(line)
    assert figure(shown.stdout, "acc", "clean", "id") == 75
    for said in ("shorter side to 235 (bicubic), centre crop of 224×224", "from the layer fc", "std 0.229, 0.224"):
        assert said in shown.stderr
    assert oodarena.verify("runs").query("cell == 'id/accuracy'")["passed"].item()
    os.renames("id/Goldfish", "id/goldfisch")
    assert "'goldfisch' of id is not a class of timm:" in refused(line.removesuffix("--force"))


def test_knn_on_a_backbone_agrees_with_transformers_and_scikit_learn():
    sets = photographs("train", 6), photographs("id", 4), photographs("ood", 2) + photographs("ood/far", 2, 1)
    model = transformers.AutoModel.from_pretrained(on_the_hub(DINO))
    features = [model(**by_transformers(DINO, [*map(Image.open, files)])).pooler_output for files in sets]
    train, *tests = (torch.nn.functional.normalize(part).numpy() for part in features)
    distances = NearestNeighbors(n_neighbors=2).fit(train).kneighbors(np.concatenate(tests))[0][:, -1]
    options = {"id": "id", "ood": "ood", "id_train": "train", "attacks": "none", "batch_size": 2, "force": True}
    table = oodarena.evaluate(arch=f"hf:{DINO}", score="knn:k=2", **options)
    assert figure(table, attack="clean") == pytest.approx(100 * roc_auc_score([0] * 4 + [1] * 4, distances), abs=0.1)
    assert np.sort(np.load(Path(table.attrs["runs"][0], "scores.npz"))["id/clean/score"]) == pytest.approx(
        np.sort(distances[:4]), abs=1e-4
    )


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "patch_size": 16}
SMALL |= {"image_size": 32, "initializer_range": 0.3}


def folder_with(model, processor):
    model.save_pretrained("model")
    processor.save_pretrained("model")
    photographs("id", 3)
    return model.eval()


def small_vit(kind, **options):
    model = kind(transformers.ViTConfig(**SMALL, id2label=dict(enumerate("abc"))), **options)
    return folder_with(model, transformers.ViTImageProcessor(size={"height": 32, "width": 32}))


def small_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875)
    return folder_with(transformers.ResNetForImageClassification(config), processor)


@pytest.mark.parametrize("make", [lambda: small_vit(transformers.ViTForImageClassification), small_resnet])
def test_a_local_classifier_agrees_with_either_backend_of_transformers(make):
    model = make()
    kernel = "torch-bicubic" if model.config.model_type == "resnet" else "torch-bilinear"
    for backend, interpolation in (("pil", None), ("torchvision", kernel)):
        images, seen = seen_by("hf:model", interpolation=interpolation)
        assert seen.logits.numpy() == near(model(**by_transformers("model", images, backend)).logits)


def test_a_pooler_without_weights_is_not_filled_at_random():
    model = small_vit(transformers.ViTModel, add_pooling_layer=False)
    images, seen = seen_by("hf:model")
    assert seen.features.numpy() == near(model(**by_transformers("model", images)).last_hidden_state[:, 0])
    with pytest.raises(InputError, match="no head"):
        seen_by("hf:model", score="energy")


@pytest.mark.parametrize("saved_by", ["state_dict", "save_pretrained"])
def test_fine_tuned_weights_for_a_transformers_model(saved_by):
    small_vit(transformers.ViTModel)
    tuned = transformers.AutoModelForImageClassification.from_pretrained("model", num_labels=5).eval()
    torch.save(tuned.state_dict(), "tuned.pt")
    tuned.save_pretrained("tuned")
    images, seen = seen_by("hf:model", "tuned.pt" if saved_by == "state_dict" else "tuned/model.safetensors")
    assert seen.logits.numpy() == near(tuned(**by_transformers("model", images)).logits)


@pytest.mark.parametrize("outputs", [0, 5])
def test_fine_tuned_weights_for_a_timm_model_need_no_hub(outputs):
    photographs("id", 3)
    tuned = timm.create_model("test_efficientnet.r160_in1k", num_classes=outputs).eval()
    torch.save({"model": tuned.state_dict()}, "tuned.pt")
    images, seen = seen_by("timm:test_efficientnet.r160_in1k", "tuned.pt")
    found, expected = seen.logits if outputs else seen.features, tuned(by_timm(tuned, images))
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


def test_the_users_own_size_keeps_the_models_share_of_the_image():
    choice = DetectorChoice(arch="timm:resnet18.a1_in1k")
    for options, expected in (({}, (235,)), ({"size": 112}, (117,)), ({"resize": 256}, (256,))):
        assert resolve_suite(DataChoice(id="id", ood="ood", **options), choice).resizing.sides == expected


def test_steps_that_a_configuration_hides_are_refused():
    model = small_vit(transformers.ViTModel)
    folder_with(model, transformers.MobileViTImageProcessor(size={"shortest_edge": 36}, crop_size=32))
    with pytest.raises(InputError, match="prepares images in a way that is not done here"):
        seen_by("hf:model")


def test_code_that_comes_with_a_model_never_runs(refused):
    Path("model").mkdir()
    Path("model/own.py").write_text("open('sprung', 'w')")
    Path("model/config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert "own code, which is never run" in refused("run --arch hf:model --id id --ood ood")
    assert not Path("sprung").exists()


def test_without_the_extra_the_error_says_how_to_install_it(refused, monkeypatch):
    assert "timm cannot load resnet1800" in refused("run --arch timm:resnet1800 --id id --ood ood")
    for library, kind in (("timm", "timm"), ("transformers", "hf")):
        monkeypatch.setitem(sys.modules, library, None)
        assert 'pip install "oodarena[hub]"' in refused(f"run --arch {kind}:any --id id --ood ood")
