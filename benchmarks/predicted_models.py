"""Measures three models' time in cuBLAS GEMMs on this machine's GPU, beside what `--predict` gives for it.

    python benchmarks/predicted_models.py STORE            # about a minute on an H100
    python benchmarks/predicted_models.py STORE --others   # and 40 s of other forms, to fit the model to
    python benchmarks/predicted_models.py STORE --stored   # only the table, from the rows in STORE

The predictions see no row of STORE, and the model was fitted to no layer of these models. Its form was
revised once after their totals had been seen.
"""

import argparse
import tempfile
from pathlib import Path

from tcsweep import orchestrator
from tcsweep.results.model_time import totals
from tcsweep.results.queries import ask
from tcsweep.results.store import select
from tcsweep.workers.actor import DeviceFactory, open_card

KEYS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
KEYS += ("head_dim", "vocab_size", "num_local_experts", "num_experts_per_tok")
MODELS = {
    "Qwen2.5-7B": ("qwen2", 1, (28, 3584, 18944, 28, 4, 128, 152064)),
    "Llama-3.3-70B tp4": ("llama", 4, (80, 8192, 28672, 64, 8, 128, 128256)),
    "gpt-oss-20b": ("gpt_oss", 1, (24, 2880, 2880, 64, 8, 64, 201088, 32, 4)),
}
SPEC = {
    "name": "three-models",
    "workload": "gemm",
    "cases": [
        {
            "label": name,
            "tensor_parallel": degree,
            "model": {"model_type": kind, **dict(zip(KEYS, sizes, strict=False))},
        }
        for name, (kind, degree, sizes) in MODELS.items()
    ],
    "axes": {"m": [1, 64, 4096], "input_type": ["bf16", "e4m3"], "instruction": "cublas"},
}

BF16, FP8 = {"input_type": "bf16"}, {"input_type": "e4m3", "fast_accumulate": False}
ROWS, BLOCKS = FP8 | {"scaling": "row"}, {"input_type": "e4m3", "scaling": "block"}
DENSE = ("1x2560x5120", "1x20480x6144", "48x7168x2048", "48x12288x7168", "256x5120x5120", "2048x2560x3072")
DENSE += ("4096x12288x5120",)
EXPERTS = (
    (16, 4096, 5120, 2),
    (64, 2816, 2048, 6),
    (128, 2048, 768, 8),
)  # their number, N, K, and those of a token
OTHERS = {
    "name": "other-forms",
    "workload": "gemm",
    "axes": {"instruction": "cublas"},
    "cases": [
        *({"shape": shape} | form for shape in DENSE for form in (FP8, ROWS, BLOCKS)),
        *(
            {"shape": shape} | FP8
            for shape in ("1x1024x2048", "8x65536x3072", "128x2048x8192", "1024x6144x1536")
        ),
        *({"shape": shape} | FP8 for shape in ("8192x4096x10240", "2048x51200x2560")),
        *({"shape": shape, "input_type": name} for shape in DENSE[1::2] for name in ("s8", "tf32")),
        *({"shape": shape, "layout": name} | BF16 for shape in DENSE[3::2] for name in ("nn", "nt")),
        *(
            {"m": tokens * visits, "n": n, "k": k, "groups": groups, "routing": "random"} | form
            for groups, n, k, visits in EXPERTS
            for tokens in (1, 32, 2048)
            for form in (BF16, FP8, BLOCKS)[: 3 if groups == 64 else 2]
        ),
    ],
}


def totals_of(store: str | Path, run: str) -> dict[tuple, tuple]:
    stored = select(store, run)[-1]
    found = ask([stored], lambda connection: totals(connection, stored.spec))
    return {(one.model, one.setup["input_type"], one.tokens): (one.time_us, one.error) for one in found}


def main(device: DeviceFactory = open_card) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--others", action="store_true")
    parser.add_argument("--stored", action="store_true")
    options = parser.parse_args()
    with orchestrator.cluster(), tempfile.TemporaryDirectory() as empty:
        for spec in [] if options.stored else [SPEC, OTHERS] if options.others else [SPEC]:
            done = orchestrator.run(
                spec, store=options.store, gpus=1, tag=spec["name"], progress=False, device=device
            )
            print(spec["name"], dict(done.counts), f"{done.times.sweep_s:.0f} s", flush=True)
        model = select(options.store, SPEC["name"])[-1].cards[0]["gpu_model"]
        predicted = totals_of(empty, orchestrator.run(SPEC, store=empty, predict=model, progress=False).id)
    print(f"| Model | Type | Tokens | Measured on the {model}, ms | Predicted | Off by | `model_error` |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for key, (measured_us, _) in totals_of(options.store, SPEC["name"]).items():
        time_us, error = predicted[key]
        cells = [*key, "none"]
        if measured_us:
            cells[3:] = (
                f"{measured_us / 1e3:.2f}",
                f"{time_us / 1e3:.2f}",
                f"{time_us / measured_us - 1:+.1%}",
                f"{error:.0%}",
            )
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
