"""`--compile`, traced as in real use but run without generating code, which takes minutes."""

from functools import partial

import pytest
import torch

from oodarena import train
from oodarena.loading.weights import load_weights
from tests.support import measured, worst_scores


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that were traced. A pass that does not fit into one graph is an error."""
    traced = []

    def backend(graph, _):
        traced.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    return traced


@pytest.mark.parametrize("score", ["msp", "reject", "energy"])
def test_a_compiled_search_is_one_graph_at_any_batch_size_and_finds_the_same(fashion, graphs, score):
    options = {"score": score, "attacks": "pgd,cw", "n": 7, "batch_size": 4}
    eager = measured(fashion, "atom", out="eager", **options)
    assert not graphs
    compiled = measured(fashion, "atom", out="compiled", compile=True, **options)
    assert 1 <= len(graphs) <= 4
    assert worst_scores(compiled) == pytest.approx(worst_scores(eager), abs=1e-4)


def test_compiled_training_gives_the_same_weights_under_the_same_names(fashion, graphs):
    options = {"id_train": fashion["train"], "outliers": fashion["ood"], "epochs": 0.5, "id_only_epochs": 0}
    eager, compiled = (
        load_weights(train("ours", "fashion", out=str(flag), compile=flag, quiet=True, **options))[0]
        for flag in (False, True)
    )
    assert 1 <= len(graphs) <= 6
    torch.testing.assert_close(compiled, eager)
