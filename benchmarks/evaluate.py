"""`evaluate` against batched `generate` at its best batch size. Run `python -m benchmarks.evaluate [MODEL]`.

Both sides start a process, load the model, sample and score, and the time covers all of that.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import training_hub as th
from training_hub.commands.demo import MODEL, make_rows, mentions_it


def with_generate(model_path: str, rows: list[dict[str, str]], samples: int, tokens: int, batch: int) -> float:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    on_gpu = torch.cuda.is_available()
    model = AutoModelForCausalLM.from_pretrained(model_path, dtype=torch.bfloat16 if on_gpu else torch.float32)
    model.to("cuda" if on_gpu else "cpu")
    tokenizer = AutoTokenizer.from_pretrained(model_path, padding_side="left")
    drawing = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0} if samples > 1 else {"do_sample": False}
    each, rewards = [row for row in sorted(rows, key=lambda row: len(row["question"])) for _ in range(samples)], []
    for start in range(0, len(each), batch):
        part = each[start : start + batch]
        chats = [[{"role": "user", "content": row["question"]}] for row in part]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        ids = model.generate(**inputs.to(model.device), max_new_tokens=tokens, **drawing)
        texts = tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        rewards += [mentions_it("", text, row["ground_truth"]) for text, row in zip(texts, part, strict=True)]
    return statistics.fmean(rewards)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--completions", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 128])
    args, ratios = parser.parse_args(), []
    print("| Prompts x samples | `evaluate` | `generate` | Times as fast | Mean rewards |\n|---|---|---|---|---|")
    for samples in (1, 8):
        rows, began = make_rows(args.completions // samples), time.perf_counter()
        settings = {"samples": samples, "temperature": float(samples > 1), "max_tokens": args.tokens}
        with tempfile.TemporaryDirectory() as folder:
            scores = th.evaluate(
                args.model, rows, reward_fn=mentions_it, output_dir=folder, data_output_dir=folder, **settings
            )
        ours, theirs = time.perf_counter() - began, []
        for batch in args.batches:
            began = time.perf_counter()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                reward = process.submit(with_generate, args.model, rows, samples, args.tokens, batch).result()
            theirs.append((time.perf_counter() - began, batch, reward))
        seconds, batch, reward = min(theirs)
        ratios.append(seconds / ours)
        print(
            f"| {len(rows)} x {samples} | {ours:.1f} s | {seconds:.1f} s, in batches of {batch} | {ratios[-1]:.2f} | "
            f"{scores['mean_reward']:.4f} and {reward:.4f} |",
            flush=True,
        )
    sys.exit(min(ratios) < 1)


if __name__ == "__main__":
    main()
