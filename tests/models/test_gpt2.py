import itertools

import numpy as np
import pytest
import torch
import transformers

import fandhe as fd
from examples import gpt2
from fandhe import random


@pytest.fixture(scope="module")
def loaded():
    model, params, tokenizer = gpt2.load()
    return model, params, tokenizer.encode(gpt2.LESSON).ids


@pytest.fixture(scope="module")
def reference():
    return transformers.GPT2LMHeadModel.from_pretrained(gpt2.REPOSITORY).eval().requires_grad_(False)


def test_logits_match_transformers(loaded, reference):
    model, params, tokens = loaded
    want = reference(torch.tensor([tokens])).logits[0].numpy()
    for name, run in [("op by op", model.logits), ("compiled", fd.jit(model.logits))]:
        error = np.abs(np.asarray(run(params, np.array(tokens))) - want).max()
        print(f"largest difference, {name}: {error:.1e}")
        assert error < 1e-3


def test_generation_matches_transformers_and_compiles_twice(loaded, reference, monkeypatch):
    model, params, tokens = loaded
    traced, features = [], model.features

    def watched(params, tokens, *rest):
        traced.append(len(tokens))
        return features(params, tokens, *rest)

    monkeypatch.setattr(model, "features", watched)
    prompt = torch.tensor([tokens[:6]])
    want = reference.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=20, do_sample=False
    )
    assert model.generate(params, tokens[:6], 20) == want[0, 6:].tolist()
    assert traced == [6, 1]


def test_sampling_follows_its_key(loaded):
    model, params, tokens = loaded
    a, b, c = (model.generate(params, tokens[:1], 8, random.key(seed)) for seed in (0, 0, 1))
    assert a == b != c


def test_fine_tuning_lowers_the_loss(loaded, reference):
    model, params, tokens = loaded
    _, losses = gpt2.fine_tune(model, params, tokens, steps=4)
    text = torch.tensor([tokens])
    assert losses[0] == pytest.approx(reference(text, labels=text).loss.item(), abs=1e-3)
    assert all(after < before for before, after in itertools.pairwise(losses))
