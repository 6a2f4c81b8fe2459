"""Old ways of calling and subclassing that no missing name gives away."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from hub_compat.handlers.overrides import DEAD_HOOKS, GAINED, HOOKS
from training_hub.drift import classes, known
from training_hub.drift.findings import Checker, Finding


class Idioms(Checker):
    def visit(self, node: ast.AST) -> Iterator[Finding]:
        if isinstance(node, ast.FunctionDef):
            yield from self._override(node)
        elif isinstance(node, ast.Call):
            yield from self._mapping_as_ids(node)
            symbol = self.scope.library_class(node.func)
            if symbol and symbol.module.startswith("trl") and symbol.name.endswith("Trainer"):
                yield from self._trainer_idioms(node, symbol.name)

    def _trainer_idioms(self, node: ast.Call, name: str) -> Iterator[Finding]:
        for keyword in node.keywords:
            value = self.scope.value(keyword.value)
            if keyword.arg == "args" and name != "SFTTrainer":
                if self.scope.names_of(self.scope.instance_of(keyword.value))[:1] == ["TrainingArguments"]:
                    yield self.at(
                        keyword,
                        f"{name} takes no plain TrainingArguments",
                        known.handled_by("construction:plain_arguments"),
                    )
            elif keyword.arg == "formatting_func" and isinstance(value, ast.FunctionDef):
                results = (self.scope.value(n.value) for n in ast.walk(value) if isinstance(n, ast.Return))
                if any(isinstance(result, ast.List | ast.ListComp) for result in results):
                    yield self.at(
                        keyword, "`formatting_func` returns a list", known.handled_by("sft_inputs:batched_formatting")
                    )
            elif keyword.arg == "reward_funcs" and name == "GRPOTrainer":
                for function in map(self.scope.value, value.elts if isinstance(value, ast.List) else [value]):
                    if not isinstance(function, ast.FunctionDef) or function.args.kwarg:
                        continue
                    if "trainer_state" not in classes.function_signature(function).defaults:
                        yield self.at(
                            function,
                            f"{function.name} takes no other keywords",
                            known.handled_by("online:narrow_rewards"),
                        )

    def _mapping_as_ids(self, node: ast.Call) -> Iterator[Finding]:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "generate":
            ids = node.args[:1] + [keyword.value for keyword in node.keywords if keyword.arg in ("inputs", "input_ids")]
            if any(self.scope.names_of(self.scope.instance_of(value))[:1] == ["BatchEncoding"] for value in ids):
                yield self.at(
                    node,
                    "`generate` is given a mapping as its ids",
                    known.handled_by("tokenizers:generate_from_mapping"),
                )

    def _override(self, node: ast.FunctionDef) -> Iterator[Finding]:
        cls = self.scope.parent[node]
        if not isinstance(cls, ast.ClassDef):
            return
        symbol, own = self.scope.library_class(cls), classes.function_signature(node)
        owners = self.scope.names_of(symbol)
        if "TrainerCallback" in owners and node.name.startswith("on_"):
            rest = node.args.kwarg and node.args.kwarg.arg
            by_key = any(form in ast.unparse(node) for form in (f"{rest}['tokenizer']", f"{rest}.get('tokenizer'"))
            if ("tokenizer" in own.defaults or by_key) and "processing_class" not in ast.unparse(node):
                yield self.at(
                    node,
                    f"{node.name} is no longer given `tokenizer`",
                    known.handled_by("overrides:callback_tokenizer"),
                )
        if symbol is None or "Trainer" not in owners:
            return
        current = classes.methods(self.stack, symbol).get(node.name)
        if current is None and node.name in DEAD_HOOKS and symbol.name in ("DPOTrainer", "KTOTrainer"):
            if f"self.{node.name}(" not in "".join(
                ast.unparse(m) for m in cls.body if getattr(m, "name", "") not in DEAD_HOOKS
            ):
                yield self.at(
                    node, f"{symbol.name} no longer calls `{node.name}`", known.handled_by("overrides:dead_hooks")
                )
        elif node.name in (*HOOKS, "_get_train_sampler") and not node.args.vararg:
            base = classes.methods(self.stack, self.stack.resolve("transformers.Trainer") or symbol).get(node.name)
            extra = list(classes.function_signature(base).defaults)[len(own.defaults) :] if base else []
            lacks = [name for name in extra if name in GAINED - {"model"} and name not in own.defaults]
            if lacks and not (own.open and node.name == "compute_loss"):
                yield self.at(node, f"{cls.name}.{node.name} lacks `{lacks[0]}`", known.for_override(node.name))
