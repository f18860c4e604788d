"""Training and generation with a model from the `transformers` package, with random weights. No downloads.

    python3 language_model.py train|generate [--graphs] [--steps N]

No fault is planted. `--graphs` follows the advice for a loop that is bound by launches, and captures the step in a
CUDA graph. The package's `generate` waits for each token, which a capture forbids, so a plain loop stands in.
"""

import argparse
import time
from collections.abc import Callable

import torch
import transformers

Step = Callable[[], object]
VOCABULARY, NEW_TOKENS, WARM_UP = 32000, 16, 4


def in_graph(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP):
            step()
    with torch.cuda.graph(graph):
        step()
    return lambda: graph.replay()


def train(model: torch.nn.Module, has_graphs: bool) -> Step:
    tokens = torch.randint(VOCABULARY, (2, 256), device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True, capturable=True)

    def step() -> None:
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()

    return in_graph(step) if has_graphs else step


def generate(model: torch.nn.Module, has_graphs: bool) -> Step:
    prompt = torch.randint(VOCABULARY, (1, 32), device="cuda")
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": 0}

    def decode() -> torch.Tensor:
        tokens, cache = [prompt], transformers.DynamicCache()
        with torch.no_grad():
            for _ in range(NEW_TOKENS):
                logits = model(tokens[-1], past_key_values=cache, logits_to_keep=1).logits
                tokens.append(logits.argmax(-1))
        return torch.cat(tokens, 1)

    model.eval()
    return in_graph(decode) if has_graphs else lambda: model.generate(prompt, **options)


def main() -> None:
    loops = {loop.__name__: loop for loop in [train, generate]}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("loop", choices=loops)
    parser.add_argument("--graphs", action="store_true")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8, "num_attention_heads": 16}
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes)).bfloat16()
    step = loops[arguments.loop](model, arguments.graphs)
    for steps in [WARM_UP, arguments.steps]:
        start = time.perf_counter()
        for _ in range(steps):
            with torch.cuda.nvtx.range("step"):
                step()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
    print(f"elapsed_s={elapsed:.6f} step_ns={elapsed / arguments.steps * 1e9:.0f}")


if __name__ == "__main__":
    main()
