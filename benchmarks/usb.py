"""Trains USB's FixMatch for a fixed time: python benchmarks/usb.py DATA.npz --seconds=S.

USB runs its own step, hooks, data set and RandAugment on our label draw. Its imports and start-up
are not timed. Grayscale images get `default`'s network and batch sizes on the CPU. Color images get
USB's CIFAR-10 recipe, WRN-28-2 with 64 + 448 images a step, in bfloat16 on the GPU.
"""

import argparse
import contextlib
import math
import sys
import time
import types
from typing import NamedTuple
from unittest.mock import MagicMock

import numpy as np
import timm.layers.helpers
import torch
from common import build_torch_cnn
from torchvision import transforms
from transformers.utils import is_torchaudio_available

import ssl_cotrain
from ssl_cotrain.pipeline.run_plan import plan_run

is_torchaudio_available()  # Transformers keeps this answer, and would trip over the stand-in.
sys.modules |= {name: MagicMock() for name in ("torchaudio", "wandb", "aim")}
sys.modules["timm.models.layers.helpers"] = timm.layers.helpers

from semilearn.algorithms.fixmatch import FixMatch  # noqa: E402
from semilearn.algorithms.hooks import FixedThresholdingHook, PseudoLabelingHook  # noqa: E402
from semilearn.core.criterions import CELoss, ConsistencyLoss  # noqa: E402
from semilearn.core.utils import EMA  # noqa: E402
from semilearn.datasets.augmentation import RandAugment  # noqa: E402
from semilearn.datasets.cv_datasets.datasetbase import BasicDataset  # noqa: E402
from semilearn.nets.wrn.wrn import wrn_28_2  # noqa: E402

LEARNING_RATE = 0.03


class Recipe(NamedTuple):
    device: str
    batch_size: int
    unlabeled_batch_size: int
    ema_decay: float
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


GRAYSCALE_RECIPE = Recipe("cpu", 32, 96, 0.99, (0.131,), (0.308,))
COLOR_RECIPE = Recipe("cuda", 64, 448, 0.999, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class GrayscaleNetwork(torch.nn.Sequential):
    def forward(self, images):
        return dict.fromkeys(("logits", "feat"), super().forward(images))


def build_fixmatch(network, recipe):
    """Returns USB's algorithm without calling its constructor, which builds a whole experiment."""
    algorithm = FixMatch.__new__(FixMatch)
    algorithm.init(T=0.5, p_cutoff=0.95)
    on_cpu = recipe.device == "cpu"
    vars(algorithm).update(
        model=network,
        amp_cm=contextlib.nullcontext if on_cpu else lambda: torch.autocast("cuda", torch.bfloat16),
        use_cat=True,
        lambda_u=1.0,
        ce_loss=CELoss(),
        consistency_loss=ConsistencyLoss(),
        hooks_dict={
            "PseudoLabelingHook": PseudoLabelingHook(),
            "MaskingHook": FixedThresholdingHook(),
        },
        args=types.SimpleNamespace(),
    )
    return algorithm


def iterate_batches(images, labels, batch_size, recipe, num_workers):
    side = images.shape[1]
    weak = [transforms.RandomCrop(side, padding=side // 8, padding_mode="reflect")]
    if recipe is COLOR_RECIPE:
        weak.append(transforms.RandomHorizontalFlip())
        strong = [*weak, RandAugment(3, 5)]
    else:  # USB's cutout requires RGB.
        images = images[..., 0]
        strong = [*weak, transforms.Grayscale(3), RandAugment(3, 5), transforms.Grayscale()]
    to_tensor = [transforms.ToTensor(), transforms.Normalize(recipe.mean, recipe.deviation)]
    weak, strong = (transforms.Compose([*steps, *to_tensor]) for steps in (weak, strong))
    dataset = BasicDataset("fixmatch", images, labels, 10, weak, labels is None, strong)
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**8)
    loader = torch.utils.data.DataLoader(
        dataset, batch_size, sampler=sampler, num_workers=num_workers
    )
    return iter(loader)


@torch.no_grad()
def compute_test_error(network, test, recipe):
    images = torch.tensor(np.array(test.values)).permute(0, 3, 1, 2) / 255
    images = transforms.Normalize(recipe.mean, recipe.deviation)(images).to(recipe.device)
    logits = torch.cat([network.eval()(chunk)["logits"] for chunk in images.split(500)])
    return (logits.argmax(1).cpu().numpy() != test.class_names).mean()


def train_fixmatch(dataset, duration, num_workers):
    """Returns the lower test error of the final and the EMA weights, and images per second."""
    images = np.array(dataset.train.values)
    recipe = COLOR_RECIPE if images.shape[-1] == 3 else GRAYSCALE_RECIPE
    network = (
        wrn_28_2(num_classes=10) if recipe is COLOR_RECIPE else GrayscaleNetwork(build_torch_cnn())
    )
    network.to(recipe.device, memory_format=torch.channels_last)
    labels = dataset.train.class_names[dataset.labeled_indices].astype(int)
    labeled_batches = iterate_batches(
        images[dataset.labeled_indices], labels, recipe.batch_size, recipe, min(num_workers, 2)
    )
    unlabeled_batches = iterate_batches(
        images[dataset.pool_indices], None, recipe.unlabeled_batch_size, recipe, num_workers
    )
    optimizer = torch.optim.SGD(
        network.parameters(), LEARNING_RATE, 0.9, weight_decay=5e-4, nesterov=True
    )
    algorithm, ema = build_fixmatch(network, recipe), EMA(network, recipe.ema_decay)
    ema.register()
    step_count, start_time = 0, time.perf_counter()
    while (progress := (time.perf_counter() - start_time) / duration) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * math.cos(7 * math.pi * progress / 16)
        batch = next(labeled_batches) | next(unlabeled_batches)
        names = ("x_lb", "y_lb", "x_ulb_w", "x_ulb_s")
        outputs, _ = algorithm.train_step(*(batch[name].to(recipe.device) for name in names))
        optimizer.zero_grad()
        outputs["loss"].backward()
        optimizer.step()
        ema.update()
        step_count += 1

    final_error = compute_test_error(network, dataset.test, recipe)
    ema.apply_shadow()
    error = min(final_error, compute_test_error(network, dataset.test, recipe))
    return error, (recipe.batch_size + recipe.unlabeled_batch_size) * step_count / duration


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=0, help="USB's loader processes")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    for seed in args.seeds:
        overrides = {"data.source": args.data, "data.num_labels": args.labels, "seed": seed}
        dataset = plan_run(ssl_cotrain.get_config("default", overrides=overrides)).dataset
        torch.manual_seed(seed)
        error, throughput = train_fixmatch(dataset, args.seconds, args.workers)
        print(
            f"USB FixMatch, seed {seed}: {error:.2%} in {args.seconds:.0f} s, {throughput:,.0f} images/s"
        )


if __name__ == "__main__":
    main()
