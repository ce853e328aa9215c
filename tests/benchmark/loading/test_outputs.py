"""Which tensor is taken for the logits, and which for the features."""

from collections import namedtuple
from dataclasses import make_dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from oodarena import InputError
from tests.benchmark.loading.twins import TEST, Net, gradient, loaded, nearest, scores

KNN = "knn:k=1"
Pair = namedtuple("Pair", "features logits")
Record = make_dataclass("Record", ["embedding", "prediction"])


def near(expected):
    return pytest.approx(expected, abs=2e-5)


RETURNS = {
    "features first": lambda net, h: (h, net.fc(h)),
    "unit features first": lambda net, h: [F.normalize(h), net.fc(h)],
    "named tuple": lambda net, h: Pair(h, net.fc(h)),
    "dataclass": lambda net, h: Record(h, net.fc(h)),
    "dict": lambda net, h: {"aux_logits": net.other(h), "out": net.fc(h), "maps": h[:, :, None].expand(-1, -1, 3)},
    "probabilities first": lambda net, h: (net.fc(h).softmax(1), net.fc(h)),
    "predictions first": lambda net, h: (net.fc(h).argmax(1), net.fc(h)),
    "a later head of one output": lambda net, h: (net.fc(h), net.side(h)[:, 0]),
    "an unused later head": lambda net, h: (net.fc(h), net.other(net.block(h)))[0],
    "squeezed": lambda net, h: net.fc(h.squeeze()).log_softmax(-1).squeeze(),
    "as a map": lambda net, h: net.fc(h)[:, :, None, None],
    "features changed afterwards": lambda net, h: (net.fc(h := h * 1) * 1, h.detach().mul_(0))[0],
}


@pytest.mark.parametrize("labelled", [4, None])
@pytest.mark.parametrize("kind", RETURNS)
def test_logits_and_features_are_found_whatever_else_is_returned(kind, labelled):
    model, plain = Net(RETURNS[kind]), Net()
    assert scores(model, labelled=labelled) == near(scores(plain))
    assert scores(model, KNN, labelled=labelled) == near(nearest(plain.body))
    assert loaded(model).forward(TEST[:1]).score == near(scores(plain)[:1])


def test_two_heads_of_one_width_are_asked_about():
    model = Net(lambda net, h: (net.other(h), net.fc(h)))
    with pytest.raises(InputError, match=r"output\.0 \(4 wide\) or output\.1 \(4 wide\); choose one by --logits"):
        loaded(model)
    assert scores(model, logits="1") == near(scores(Net()))
    assert "output.1, from the layer fc" in loaded(model, logits="output.1").taken["logits"]
    assert scores(Net(lambda net, h: (net.side(h), net.fc(h)))) == near(scores(Net()))


BACKBONES = {
    "pooled": lambda net, h: h,
    "a residual block last": lambda net, h: h + 0.01 * net.block(h),
    "a gate last": lambda net, h: h * net.block(h).sigmoid(),
    "rectified": lambda net, h: F.relu(net.block(h)),
    "unit length": lambda net, h: F.normalize(net.block(h)),
}


@pytest.mark.parametrize("labelled", [4, None])
@pytest.mark.parametrize("kind", BACKBONES)
def test_a_backbones_output_is_its_features(kind, labelled):
    model = Net(BACKBONES[kind])
    detector = loaded(model, KNN, labelled)
    assert detector.forward(TEST).score == near(nearest(model))
    assert (detector.classes, detector.taken["features"]) == (0, "its output, 24 wide")
    assert loaded(model, "mahalanobis", labelled).forward(TEST).score.isfinite().all()
    for score in (None, "energy", "vim", "react"):
        with pytest.raises(InputError, match="needs logits, and the model has no head"):
            loaded(model, score, labelled)


@pytest.mark.parametrize("labelled", [4, None])
def test_a_projection_may_be_an_embedding_or_logits(labelled):
    model = Net(outputs=32)
    with pytest.raises(InputError, match="--features output"):
        loaded(model, KNN, labelled)
    assert scores(model, KNN, labelled, features="output") == near(nearest(model))
    assert scores(model, KNN, labelled, classes=32) == near(nearest(model.body))


def test_tokens_are_pooled_as_the_user_says():
    model = Net(lambda net, h: {"tokens": h.view(-1, 4, 6)})
    with pytest.raises(InputError, match=r"output\.tokens:first, output\.tokens:mean"):
        loaded(model, KNN)
    assert scores(model, KNN, features="tokens:first") == near(nearest(lambda images: model.body(images)[:, :6]))
    mean = nearest(lambda images: model(images)["tokens"].mean(1))
    assert scores(model, KNN, features="output.tokens:mean") == near(mean)


@pytest.mark.parametrize(
    "call",
    [lambda net, h: net.fc(h) + net.other(net.block(h)), lambda net, h: F.normalize(net.block(h)) @ net.fc.weight.T],
    ids=["an ensemble", "a cosine head"],
)
def test_logits_from_no_one_layer_leave_the_features_open(call):
    model = Net(call)
    assert scores(model, "max-logit", None) == near(-model(TEST).detach().amax(1))
    with pytest.raises(InputError, match=r"choose --features from .*block\.2:input"):
        loaded(model, KNN, None)
    assert scores(model, KNN, features="block.0:input") == near(nearest(model.body))


ONE_LOGIT = {
    "logit": lambda net, h: 40 * net.fc(h) + 30,
    "flat": lambda net, h: (40 * net.fc(h) + 30).squeeze(),
    "sigmoid": lambda net, h: torch.sigmoid(40 * net.fc(h) + 30),
    "sigmoid in place": lambda net, h: (40 * net.fc(h) + 30).sigmoid_(),
}


@pytest.mark.parametrize("kind", ONE_LOGIT)
def test_one_output_for_two_classes(kind):
    logit = ONE_LOGIT["flat"](Net(outputs=1), Net().body(TEST)).detach()
    assert logit.abs().min() > 17, "a sigmoid would saturate"
    output = loaded(Net(ONE_LOGIT[kind], 1), labelled=2).forward(TEST)
    assert (output.score, output.classes) == (near(-logit.abs()), 2)
    assert torch.equal(output.logits.argmax(1), (logit > 0).long())


def test_one_output_without_two_classes_is_the_score():
    model = Net(outputs=1)
    assert scores(model, labelled=None) == near(model(TEST).detach()[:, 0])
    assert scores(model, labelled=2, classes=1) == near(model(TEST).detach()[:, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_softmax_in_any_precision_is_named(dtype):
    with pytest.raises(InputError, match="ends in a softmax"):
        loaded(Net(lambda net, h: net.fc(h).to(dtype).softmax(1).float()))
    with pytest.raises(InputError, match="ends in a log-softmax"):
        loaded(Net(lambda net, h: net.fc(h).to(dtype).log_softmax(1)), "energy")


def test_an_average_of_softmaxes_gets_a_remedy_that_works():
    def average(net, h):
        return (net.fc(h).softmax(1) + net.other(h).softmax(1)) / 2

    with pytest.raises(InputError, match="return their logarithm"):
        loaded(Net(average))
    msp = (-scores(Net(lambda net, h: average(net, h).log()))).sigmoid()
    assert msp == near(Net(average)(TEST).detach().amax(1))


def test_a_sigmoid_for_each_class_is_doubted():
    assert "sigmoid" in loaded(Net(lambda net, h: net.fc(h).sigmoid())).doubts[0]


@pytest.mark.parametrize(
    ("options", "outputs", "labelled", "classes"),
    [
        ({"detector": "ssl"}, 9, 4, 4),
        ({"detector": "ssl"}, 9, 3, None),
        ({"detector": "ours"}, 9, 4, None),
        ({"detector": "atom"}, 9, 3, 8),
        ({"score": "reject"}, 9, 4, None),
        ({"score": "reject"}, 5, 4, 4),
        ({"score": "reject", "classes": 6}, 9, 4, 6),
    ],
)
def test_labels_that_may_lack_classes_do_not_settle_the_reject_classes(options, outputs, labelled, classes):
    if classes:
        assert loaded(Net(outputs=outputs), labelled=labelled, is_sure=False, **options).classes == classes
    else:
        with pytest.raises(InputError, match="say by --classes"):
            loaded(Net(outputs=outputs), labelled=labelled, is_sure=False, **options)


def test_features_scaled_in_place_have_the_right_gradient():
    def in_place(net, h):
        h = h * 1
        h /= h.norm(dim=1, keepdim=True)
        return net.fc(h)

    twin = Net(lambda net, h: net.fc(F.normalize(h)))
    assert gradient(loaded(Net(in_place))) == near(gradient(loaded(twin)))
    model = Net(in_place)
    assert gradient(loaded(detector=lambda images: -model(images).amax(1))) == near(gradient(loaded(twin, "max-logit")))


def _with(change):
    model = Net()
    change(model.fc)
    return model.eval()


UNCOPYABLE = {
    "traced": lambda: torch.jit.trace(Net(), TEST),
    "frozen": lambda: torch.jit.freeze(torch.jit.trace(Net().eval(), TEST)),
    "scripted": lambda: torch.jit.script(nn.Sequential(Net().body, Net().fc)),
    "weight norm": lambda: _with(nn.utils.weight_norm),
    "spectral norm": lambda: _with(nn.utils.spectral_norm),
    "parametrised": lambda: _with(parametrizations.spectral_norm),
    "pruned": lambda: _with(lambda layer: prune.l1_unstructured(layer, "weight", 0.3)),
    "keeps its activations": lambda: Net(lambda net, h: net.fc(vars(net).setdefault("kept", {}).update(h=h) or h)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", UNCOPYABLE)
def test_models_that_torch_will_not_copy(kind):
    model, images = UNCOPYABLE[kind](), TEST.clone().requires_grad_()
    expected = -model(images).amax(1)
    detector = loaded(model, "max-logit", None)
    assert detector.forward(TEST).score == near(expected.detach())
    assert gradient(detector) == near(torch.autograd.grad(expected.sum(), images)[0])
    assert all(part.requires_grad for part in model.parameters())


@pytest.mark.filterwarnings("ignore")
def test_torchscript_has_no_layers_to_take_features_from():
    backbone = torch.jit.trace(Net().body, TEST)
    with pytest.raises(InputError, match=r"TorchScript hides .* choose --features from output"):
        loaded(backbone, KNN, None)
    assert scores(backbone, KNN, None, features="output") == near(nearest(backbone))
