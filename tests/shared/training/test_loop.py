import numpy as np
import pytest
import torch

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Training
from embryoflow.shared.training.loop import accumulated, fit


def test_training_slows_on_a_plateau_stops_and_restores_the_best():
    model, weights = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(model.weight)

    def validate():
        weights.append(model.weight.item())
        return 0.0 if len(weights) == 2 else 1.0

    training = Training(rate=1, weight_decay=0, plateau=2, patience=4)
    history = fit(model, training, lambda random: [-model.weight.sum()], validate, "test")
    assert weights == pytest.approx([1, 2, 3, 4, 4.1, 4.2])  # under a constant gradient, Adam steps by the rate
    assert len(history) == 6
    assert model.weight.item() == pytest.approx(2)


def test_a_loss_that_is_not_finite_stops_training():
    model = torch.nn.Linear(1, 1)
    with pytest.raises(EmbryoflowError, match="not finite"):
        fit(model, Training(), lambda random: [model.weight.sum() * torch.nan], lambda: 1.0, "test")


@pytest.mark.parametrize("at_once", [1, 3, 7])
def test_micro_batches_give_the_loss_and_the_gradient_of_the_whole_batch(at_once):
    model, inputs, sizes = torch.nn.Linear(4, 1), torch.randn(7, 4), []

    def loss(rows):
        sizes.append(len(rows))
        return model(inputs[rows]).square().mean()

    (expected,) = torch.autograd.grad(whole := model(inputs).square().mean(), model.weight)
    (found := accumulated(loss, np.arange(7), at_once)).backward()
    torch.testing.assert_close((found, model.weight.grad), (whole, expected))
    assert max(sizes) == at_once
