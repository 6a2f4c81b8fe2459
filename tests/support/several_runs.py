"""A supervised job that makes several runs, so that each rank imports the libraries once for all of them."""

import os
from contextlib import nullcontext

from tests.support.devices import scarce_memory
from tests.support.runs import train_here
from training_hub.supervisor.link import Link
from training_hub.trainer import sharding
from training_hub.trainer.model import TrainableModel


def train_each(runs, link: Link):
    load, shares = TrainableModel.load, []

    def load_and_measure(self, *args, **kwargs):
        load(self, *args, **kwargs)
        parameters = list(self.module.parameters())
        shares.append(sum(sharding.local(p).numel() for p in parameters) / sum(p.numel() for p in parameters))

    TrainableModel.load = load_and_measure
    results = {}
    for name, (arguments, changes) in runs.items():
        link.beat()
        limits = changes.pop("memory_in_tokens", None)  # of each rank
        with scarce_memory(limits[int(os.environ["RANK"])]) if limits else nullcontext():
            results[name] = {**train_here(*arguments, **changes), "share_of_weights": shares[-1]}
    return results
