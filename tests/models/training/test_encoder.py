import numpy as np
import pytest
import torch

from dejascan.models.head.encoder import Encoder
from dejascan.models.head.method import Head
from dejascan.models.training.encoder import PRESETS, contrastive_loss, fit_encoder
from support import TINY, head, loaded


def test_the_loss_is_supervised_contrastive():
    vectors = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    loss = contrastive_loss(vectors, torch.tensor([0, 1, 0, 1]))
    assert float(loss) == pytest.approx(np.log(np.exp(10) + 2))


def test_the_paper_s_preset_gives_512_numbers():
    encoder = Encoder(PRESETS["paper"].shape).eval().requires_grad_(False)
    assert encoder(torch.zeros(1, 160, 192, 32)).shape == (1, 512)


@pytest.mark.slow
def test_training_resumes_to_the_same_weights(tmp_path):
    sides = [loaded(head(n)) for n in range(3)]
    subjects = [
        [lambda s=s: (s.image, s.image.tensor(Head.of(s.fingerprint).transform))] for s in sides
    ]
    epochs = []

    def interrupt(epoch, _):
        raise KeyboardInterrupt

    whole = fit_encoder(subjects, TINY, tmp_path / "a.pt")
    with pytest.raises(KeyboardInterrupt):
        fit_encoder(subjects, TINY, tmp_path / "b.pt", report=interrupt)
    resumed = fit_encoder(subjects, TINY, tmp_path / "b.pt", report=lambda n, _: epochs.append(n))
    assert epochs == [2, 3]
    assert all(map(torch.equal, whole.state_dict().values(), resumed.state_dict().values()))
