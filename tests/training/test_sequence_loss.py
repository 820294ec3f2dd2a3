import itertools

import numpy as np
import pytest
import torch

from stapes_models.training.sequence_loss import Competitors, token_ngrams

TOKENS = 4
TRANSCRIPTS = np.random.default_rng(0).choice([1, 2, 3], (20, 12), p=[0.6, 0.3, 0.1]).tolist()


def log_chance(ngrams, path):
    history, total = (), 0.0
    for token in [token for token, _ in itertools.groupby(path) if token]:
        context = next(history[n:] for n in range(len(history) + 1) if history[n:] in ngrams)
        total += np.log(ngrams[context][token])
        history += (token,)
    return total


@pytest.mark.parametrize("contexts", [1, 9, 100])
def test_the_gradient_is_that_of_a_sum_over_every_path(contexts):
    torch.manual_seed(0)
    ngrams, frames = token_ngrams(TRANSCRIPTS, TOKENS, contexts), 5
    outputs = (2 * torch.randn(frames, 2, TOKENS)).log_softmax(-1).requires_grad_()
    paths = list(itertools.product(range(TOKENS), repeat=frames))
    scores = outputs[torch.arange(frames), :, torch.tensor(paths)].sum(1)
    scores = scores + torch.tensor([log_chance(ngrams, path) for path in paths])[:, None]
    expected = torch.autograd.grad(scores.logsumexp(0).mean() / frames, outputs)
    found = torch.autograd.grad(Competitors(ngrams)(outputs), outputs)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


def test_each_context_gives_a_distribution_that_follows_its_counts():
    ngrams = token_ngrams([[1, 2, 3, 2, 1]] * 100, TOKENS, 20)
    np.testing.assert_allclose([chances.sum() for chances in ngrams.values()], 1)
    assert ngrams[1, 2][3] > 0.9 and ngrams[3, 2][1] > 0.9
    assert ngrams[2,][1] == pytest.approx(0.5, abs=0.02)
