"""A pretrained decoder, placed in this architecture."""

import pytest

import var_jax
from var_jax.sharding import MeshShape

pytestmark = pytest.mark.hub


def test_greedy_text_equals_transformers(torch_reference, tmp_path):
    llama, tokenizer = torch_reference.write_llama_as_qwen(tmp_path, "HuggingFaceTB/SmolLM2-135M-Instruct")
    assistant = var_jax.load(tmp_path, mesh=MeshShape(fsdp=1))
    for question in ("What is the capital of France?", "Explain, in 3 steps, how to boil an egg."):
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
        )
        expected = llama.generate(**inputs, do_sample=False, max_new_tokens=48)[0].tolist()
        reply = assistant.ask(question, max_tokens=48)
        assert reply.prompt_ids + reply.token_ids == expected
        assert reply.text == tokenizer.decode(expected[len(reply.prompt_ids) :], skip_special_tokens=True)
