import numpy as np
import pytest
import torch
import transformers

from examples import smollm


@pytest.fixture(scope="module")
def loaded():
    return smollm.load()


@pytest.fixture(scope="module")
def reference():
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm.REPOSITORY, dtype=torch.float32)
    return model.eval().requires_grad_(False)


def test_the_prompt_and_the_logits_match_transformers(loaded, reference):
    model, params, tokenizer = loaded
    tokens = smollm.chat_prompt(tokenizer, smollm.QUESTION)
    template = transformers.AutoTokenizer.from_pretrained(smollm.REPOSITORY).apply_chat_template
    turns = [{"role": "user", "content": smollm.QUESTION}]
    assert tokens == template(turns, add_generation_prompt=True, return_dict=True)["input_ids"]
    want = reference(torch.tensor([tokens])).logits[0].numpy()
    error = np.abs(np.asarray(model.logits(params, {}, np.array(tokens))) - want).max()
    print(f"largest difference: {error:.1e}")
    assert error < 1e-3


def test_greedy_tokens_match_transformers(loaded, reference):
    model, params, tokenizer = loaded
    tokens = smollm.chat_prompt(tokenizer, "Explain why the sky is blue.")
    prompt = torch.tensor([tokens])
    want = reference.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=40, do_sample=False
    )
    assert model.generate(params, {}, tokens, 40) == want[0, len(tokens) :].tolist()


def test_lora_teaches_an_answer(loaded):
    model, params, tokenizer = loaded
    prompt, reply = smollm.chat_prompt(tokenizer, smollm.QUESTION), tokenizer.encode(smollm.ANSWER).ids
    adapters, losses = smollm.fine_tune(model, params, prompt, [*reply, model.end], steps=12)
    assert losses[0] > 2 > 0.1 > losses[-1]
    assert tokenizer.decode(model.generate(params, adapters, prompt)) == smollm.ANSWER
