"""Times every feature beside its peer or a lower bound: python benchmarks/speed.py MNIST.npz [PART ...].

It runs on whatever JAX finds. On an accelerator, `--peak` gives `steps` the fraction of that used.
"""

import argparse
import functools
import glob
import gzip
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flax.jax_utils
import flax.linen as nn
import jax
import numpy as np
import optax
from common import make_config, measure_command, measure_seconds, print_result
from operations import count_flops
from PIL import Image

import ssl_cotrain
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.configuration.loader import list_shipped_configs
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.pipeline import artifacts
from ssl_cotrain.pipeline.result import read_result
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.pipeline.trainer_setup import build_model_and_method
from ssl_cotrain.storage import checkpoint
from ssl_cotrain.training.batching import iterate_dispatches
from ssl_cotrain.training.gradient_trainer import GradientTrainer
from ssl_cotrain.training.inference import predict_and_score
from ssl_cotrain.training.rounds import get_ema_variables
from ssl_cotrain.training.state import TrainingData, init_round_state
from ssl_cotrain.training.stored_state import serialize_state
from ssl_cotrain.training.train_step import compile_step

CRITERIA = "softmax_threshold,ensemble_consensus,dropout_consensus,mc_expectation,credible_interval"
DEMO_BUDGET, SHORT_MNIST_BUDGET = 0.15, 0.06


class Harness:
    """A config's loop, ready to step and to score."""

    def __init__(self, name, source, **values):
        long = {"train__budget": 1000.0, "data__num_labels": 100}
        plan = plan_run(make_config(name, source, **long | values))
        model, self.method = build_model_and_method(plan)
        dataset, self.predictor = plan.dataset, model.predictor
        side = tuple(
            np.zeros((len(dataset.train.ids), 64), np.float32) for _ in plan.config.pretext.tasks
        )
        labelled = LabeledSet(
            dataset.labeled_indices,
            dataset.encode_labels(dataset.train.class_names[dataset.labeled_indices]),
        )
        self.data = TrainingData(Inputs(dataset.train.values, side), labelled, dataset.pool_indices)
        self.trainer = GradientTrainer(self.method, self.data, seed=0)
        self.state = self.trainer.init_state()
        self.images = self.method.step.batch_size + self.method.step.unlabeled_batch_size

    def measure_step(self, dispatches=8):
        def run_steps():
            running = self.trainer.train_round(self.state)
            return [
                state.train_state.step for state, _ in itertools.islice(running, dispatches + 1)
            ][-1]

        return measure_seconds(run_steps, 3) / dispatches / self.method.step.steps_per_dispatch

    def score_pool(self, count=None, criteria=None):
        criteria = (self.method.selection.criterion,) if criteria is None else criteria
        return predict_and_score(
            self.predictor,
            get_ema_variables(self.state.train_state),
            self.data.inputs,
            self.data.pool_indices[:count],
            criteria,
        )


def time_startup(args, scratch):
    baseline = measure_seconds(
        lambda: subprocess.run([sys.executable, "-c", "import flax.linen, optax"]).returncode, 3
    )
    print_result("--help", f"{measure_seconds(lambda: measure_command('--help'), 3):.2f} s")
    print_result(
        "a mistyped key",
        f"{measure_seconds(lambda: measure_command('train', '--config.sead=1', status=2), 3):.2f} s",
    )
    cold = measure_command(
        "train", f"--workdir={scratch}/digits", SSL_COTRAIN_CACHE=f"{scratch}/empty"
    )
    print_result("train on digits, empty cache", f"{cold.seconds:.0f} s, {cold.megabytes} MB")
    Image.new("L", (8, 8)).save(scratch / "one.png")
    duration = measure_seconds(
        lambda: measure_command("predict", scratch / "digits", scratch / "one.png"), 3
    )
    print_result(
        "predict, one small image",
        f"{duration:.2f} s",
        f"importing flax and optax: {baseline:.2f} s",
    )
    model, image = ssl_cotrain.load(scratch / "digits"), np.zeros((1, 8, 8), np.uint8)
    print_result(
        "the same from Python", f"{1e3 * measure_seconds(lambda: model.predict(image)):.0f} ms"
    )


def time_short_runs(args, scratch):
    """Times whole processes, each with an empty cache."""
    commands = {
        "make demo": [f"--config.train.budget={DEMO_BUDGET}"],
        f"MNIST, 100 labels, budget {SHORT_MNIST_BUDGET}": [
            args.mnist,
            "--config.data.num_labels=100",
            f"--config.train.budget={SHORT_MNIST_BUDGET}",
        ],
    }
    for (title, arguments), seed in itertools.product(commands.items(), range(3)):
        directory = Path(tempfile.mkdtemp(dir=scratch))
        usage = measure_command(
            "train",
            *arguments,
            f"--config.seed={seed}",
            f"--workdir={directory}/run",
            SSL_COTRAIN_CACHE=f"{directory}/cache",
        )
        error = 1 - read_result(directory / "run").test_accuracy
        print_result(f"{title}, seed {seed}", f"{usage.seconds:.1f} s", f"test error {error:.2%}")


def time_files(args, scratch):
    images = np.load(args.mnist)["x_train"]
    for index, image in enumerate(images[:5000]):
        (scratch / "folder" / str(index % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(scratch / "folder" / str(index % 10) / f"{index}.png")
    baselines = {
        args.mnist: lambda: dict(np.load(args.mnist)),
        scratch / "folder": lambda: [
            np.asarray(Image.open(path)) for path in scratch.glob("folder/*/*")
        ],
    }
    cache = os.environ.get("SSL_COTRAIN_CACHE", "")
    os.environ["SSL_COTRAIN_CACHE"] = str(scratch / "cache")
    for source, baseline in baselines.items():
        read = functools.partial(plan_run, make_config("default", source, data__num_labels=100))
        start_time = time.perf_counter()
        read()
        cold = time.perf_counter() - start_time
        print_result(
            f"read {Path(source).name}",
            f"{cold:.2f} s, then {measure_seconds(lambda read=read: read().run_id, 1):.2f} s",
            f"NumPy or Pillow: {measure_seconds(baseline, 1):.2f} s",
        )
    os.environ["SSL_COTRAIN_CACHE"] = cache

    plan = plan_run(
        make_config("default", args.mnist, data__num_labels=100, train__steps=3, guesses__share=0.0)
    )
    output = train_model(plan)
    result = artifacts.summarize_run(plan, output, scratch)
    print_result(
        "tables and report, pool of 59,900",
        f"{measure_seconds(lambda: artifacts.write_artifacts(plan, output, result, scratch), 1):.2f} s",
    )
    state = init_round_state(build_model_and_method(plan)[1], output.data, 0)
    print_result(
        "a checkpoint",
        f"{1e3 * measure_seconds(lambda: checkpoint.save_arrays(scratch / 'state', serialize_state(state), {})):.0f} ms",
    )


def count_step_flops(harness):
    batch = next(iterate_dispatches(harness.method, harness.data, harness.state.table, 0, 0, 0))[0]
    train_state = flax.jax_utils.replicate(harness.state.train_state)
    traced = jax.make_jaxpr(compile_step(harness.method.step))(train_state, batch)
    return count_flops(traced.jaxpr) / harness.method.step.steps_per_dispatch


def measure_accelerator_use(harness, duration, peak, scratch):
    """The fraction of peak arithmetic, and of the time that a device's stream is busy."""
    with jax.profiler.trace(scratch / "trace"):
        harness.measure_step()
    trace = max(glob.glob(f"{scratch}/trace/**/*.trace.json.gz", recursive=True))
    with gzip.open(trace) as file:
        events = [e for e in json.load(file)["traceEvents"] if "hlo_op" in e.get("args", {})]
    busy = until = 0
    for event in sorted(events, key=lambda event: event["ts"]):
        end = max(event["ts"] + event["dur"], until)
        busy, until = busy + end - max(event["ts"], until), end
    span = until - min(event["ts"] for event in events)
    return f"{count_step_flops(harness) / duration / (peak * 1e12):.1%} of peak, busy {busy / span:.0%}"


def time_steps(args, scratch):
    for name in args.configs or list_shipped_configs():
        harness = Harness(name, args.mnist, **{"train__epochs": 1e4} if name in CRITERIA else {})
        duration = harness.measure_step()
        use = measure_accelerator_use(harness, duration, args.peak, scratch) if args.peak else ""
        print_result(f"a step of {name}", f"{harness.images / duration:,.0f} images/s", use)


class PlainCNN(nn.Module):
    """Three 3×3 layers of 32, 64 and 128 channels, as one would first write them."""

    has_batch_norm: bool

    @nn.compact
    def __call__(self, x):
        for width in (32, 64, 128):
            x = nn.Conv(width, (3, 3), use_bias=not self.has_batch_norm)(x)
            x = nn.BatchNorm(use_running_average=False)(x) if self.has_batch_norm else x
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(10)(x.mean((1, 2)))


def measure_plain_step(network, x, labels):
    optimizer, params = optax.adam(1e-3), network.init(jax.random.key(0), x)["params"]

    @jax.jit
    def take_step(params, state, x):
        def compute_loss(params):
            logits, _ = network.apply({"params": params}, x, mutable=["batch_stats"])
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        updates, state = optimizer.update(jax.grad(compute_loss)(params), state)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    return measure_seconds(lambda: take_step(params, state, x), 15)


def time_convolution(args, scratch):
    """That network on a batch of 128 colour images of 32×32. Ours always has batch norm."""
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (1280, 32, 32, 3), np.uint8), np.arange(1280) % 10
    np.savez(scratch / "colour.npz", x_train=images, y_train=labels)
    network = {"model__widths": (32, 64, 128), "model__fold": False, "model__hidden": 0}
    bare = {"augment__labelled": "none", "train__optimizer": "adam", "train__average": 0.0}
    throughput = (
        128 / Harness("supervised", scratch / "colour.npz", **network, **bare).measure_step()
    )
    for title, has_batch_norm in {"with": True, "without": False}.items():
        x = images[:128] / np.float32(255)
        plain = 128 / measure_plain_step(PlainCNN(has_batch_norm), x, labels[:128])
        print_result(
            "a step of the 32/64/128 CNN",
            f"{throughput:,.0f} images/s",
            f"plain jitted JAX, {title} batch norm: {plain:,.0f} ({throughput / plain:.1f}×)",
        )


def time_mc_passes(args, scratch):
    harness = Harness("credible_interval", args.mnist, train__budget=1.0)
    plain, sampled = (
        measure_seconds(functools.partial(harness.score_pool, 50_000, item), 3)
        for item in ((), None)
    )
    print_result(
        "80 MC passes over 50,000 images",
        f"{sampled:.2f} s",
        f"one plain pass: {plain:.2f} s ({sampled / plain:.2f}×)",
    )
    if importlib.util.find_spec("torch"):
        import torch
        from torch import nn

        pool = nn.MaxPool2d(2, ceil_mode=True)
        layers = [
            nn.PixelUnshuffle(2),
            nn.Conv2d(4, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            pool,
            nn.ReLU(),
            pool,
        ]
        layers += [
            nn.Flatten(),
            nn.Linear(512, 128),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(128, 10),
            nn.Softmax(1),
        ]
        network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        x = torch.tensor(np.array(harness.data.inputs.main[:2000])).permute(0, 3, 1, 2) / 255
        with torch.inference_mode():
            peer_seconds = 25 * measure_seconds(
                lambda: [network(part).numpy() for part in x.split(250) for _ in range(80)], 1
            )
        print_result(
            "",
            "",
            f"80 full passes in PyTorch, from 2,000 images: {peer_seconds:.0f} s ({peer_seconds / sampled:.0f}×)",
        )


def measure_anonymous_memory(*arguments):
    """The peak memory of a command, in MB, apart from mapped files. Linux only."""
    command = [sys.executable, "-m", "ssl_cotrain", *map(str, arguments)]
    process, peak = (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        0,
    )
    while process.poll() is None:
        fields = dict(
            item.split(":", 1)
            for item in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        peak = max(peak, int(fields.get("RssAnon", "0").split()[0]))
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"Failed: {' '.join(command)}")
    return peak // 1024


def time_large_pool(args, scratch):
    data, figures = np.load(args.mnist), []
    for copies in (1, 10):
        path = scratch / f"{copies}.npz"
        np.savez(
            path,
            x_train=np.tile(data["x_train"], (copies, 1, 1)),
            y_train=np.tile(data["y_train"], copies),
        )
        harness = Harness("default", path)
        harness.score_pool(1)
        start_time = time.perf_counter()
        harness.score_pool()
        scoring = time.perf_counter() - start_time
        step = harness.measure_step(30)
        options = (
            "--config.data.num_labels=100",
            "--config.train.steps=20",
            f"--workdir={scratch}/run{copies}",
        )
        figures.append((scoring, 1e3 * step, measure_anonymous_memory("train", path, *options)))
    for title, small, large in zip(
        ("scoring, s", "a step, ms", "memory of a run, MB"), *figures, strict=True
    ):
        print_result(
            f"pool of 600,000: {title}",
            f"{large:.1f}",
            f"of 60,000: {small:.1f} ({large / small:.2f}×)",
        )


def time_many_classes(args, scratch):
    images, index = np.resize(np.load(args.mnist)["x_train"], (102_000, 28, 28)), np.arange(102_000)
    np.savez(scratch / "many.npz", x_train=images, y_train=np.where(index < 2000, index % 1000, -1))
    options = (
        "--config=credible_interval",
        "--config.train.budget=0.002",
        f"--workdir={scratch}/many",
    )
    run = measure_command("train", scratch / "many.npz", *options)
    print_result(
        "1,000 classes, pool of 100,000, 80 passes, two rounds",
        f"{run.seconds:.0f} s, {run.megabytes} MB",
    )


def time_grids(args, scratch):
    user_file = Path(__file__).parent.parent / "examples" / "margin.py"
    quick = [
        "compare",
        args.mnist,
        "--quick",
        "--configs=credible_interval:mnist",
        "--seeds=3",
        f"--vary=select.criterion={CRITERIA},{user_file}:margin",
        f"--workdir={scratch}/quick",
    ]
    first = measure_command(*quick, SSL_COTRAIN_CACHE=f"{scratch}/empty").seconds
    print_result("compare --quick, six criteria, 3 seeds, empty cache", f"{first:.0f} s")
    print_result(
        "the same again",
        f"{measure_command(*quick, SSL_COTRAIN_CACHE=f'{scratch}/empty').seconds:.1f} s",
    )

    config, betas = make_config("dssco", "digits", train__budget=0.1), [0.0, 0.01, 0.02, 0.05]
    start_time = time.perf_counter()
    runs = ssl_cotrain.compare(
        {"dssco": config}, {"loss.beta": betas}, workdir=scratch / "betas"
    ).runs
    overhead = (time.perf_counter() - start_time - sum(run["seconds"] for run in runs)) / len(runs)
    options = "--config=dssco", "--config.train.budget=0.1", "--config.loss.beta=0.05"
    measure_command(
        "train", *options, f"--workdir={scratch}/alone", SSL_COTRAIN_CACHE=f"{scratch}/empty"
    )
    models = {
        (directory / "model.safetensors").read_bytes()
        for directory in (scratch / "alone", scratch / "betas" / runs[-1]["workdir"])
    }
    print_result(
        "DSSCo over four values of β: overhead of a run",
        f"{overhead:.2f} s",
        f"same weights as train: {len(models) == 1}",
    )


PARTS = {
    "start": time_startup,
    "short": time_short_runs,
    "files": time_files,
    "steps": time_steps,
    "convolution": time_convolution,
    "passes": time_mc_passes,
    "scale": time_large_pool,
    "classes": time_many_classes,
    "grids": time_grids,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--configs", nargs="*", help="those whose steps to time; by default all")
    parser.add_argument("--peak", type=float, metavar="TFLOPS", help="one device's")
    args = parser.parse_args()
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}")
    for name in args.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](args, Path(scratch))
