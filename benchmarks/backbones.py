"""Compares pretrained backbones with PyTorch, in output and in speed."""

import argparse
import os
import tempfile
import time

import numpy as np
import torch
import transformers

from ssl_cotrain.features.encoder import load_encoder
from ssl_cotrain.features.text_embeddings import embed_texts, format_prompts
from ssl_cotrain.pipeline import runtime

# PyTorch's ViT and SigLIP take only the square that they were trained on.
SHAPES = {
    "google/siglip2-base-patch16-224": (224, 224, 3),
    "google/siglip-base-patch16-224": (224, 224, 3),
    "facebook/dinov2-small": (224, 168, 3),
    "facebook/dinov2-with-registers-small": (224, 168, 3),
    "google/vit-base-patch16-224": (224, 224, 3),
    "timm/resnet18.a1_in1k": (224, 168, 3),
    "timm/resnet50.a1_in1k": (224, 168, 3),
}
PYTORCH_BATCH_SIZE = 8
TEXTS = [*format_prompts("T-shirt"), "crème brûlée", "a long description " * 30]


def load_pytorch_network(name):
    """Returns a function from normalized NCHW images to the backbone's first output."""
    if name.startswith("timm/"):
        import timm

        network = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
        return network.to(memory_format=torch.channels_last)
    network = transformers.AutoModel.from_pretrained(name).eval()
    if hasattr(network, "vision_model"):
        return lambda images: network.vision_model(images).pooler_output
    return lambda images: network(images).last_hidden_state[:, 0]


def time_call(function, *arguments):
    """Returns the result, and the call's `[wall, cpu]` seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = function(*arguments)
    return result, np.array([time.perf_counter(), time.process_time()]) - start


def compare_image_network(name, encoder, image_count, repeat_count):
    images = np.random.default_rng(0).integers(0, 256, (image_count, *encoder.shape), np.uint8)
    module, network = encoder.frozen[0].module, load_pytorch_network(name)
    mean, std = torch.tensor(module.pixel_mean), torch.tensor(module.pixel_std)

    def encode_in_pytorch(images):
        x = ((torch.tensor(images) / 255 - mean) / std).permute(0, 3, 1, 2)
        return torch.cat([network(batch) for batch in x.split(PYTORCH_BATCH_SIZE)]).numpy()

    encoder.encode(images[:1])  # Compiles, and reads the weights.
    encode_in_pytorch(images[:1])
    times, pytorch_times = [], []
    for _ in range(repeat_count):
        inputs, seconds = time_call(encoder.encode, images)
        expected, pytorch_seconds = time_call(encode_in_pytorch, images)
        times.append(seconds)
        pytorch_times.append(pytorch_seconds)
    rates, pytorch_rates = (image_count / np.min(rows, axis=0) for rows in (times, pytorch_times))
    wall_ratio, cpu_ratio = rates / pytorch_rates
    difference = np.abs(inputs.main[:, : expected.shape[1]] - expected).max()
    print(
        f"{name}: {rates[0]:.1f} images/s; PyTorch {pytorch_rates[0]:.1f}; ratio {wall_ratio:.2f}, "
        f"by CPU time {cpu_ratio:.2f}; largest difference {difference:.0e}",
        flush=True,
    )


def compare_text_tower(name, backbone):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS,
        padding="max_length",
        truncation=True,
        max_length=backbone.text_tower.sequence_length,
        return_tensors="pt",
    )
    network = transformers.AutoModel.from_pretrained(name).eval()
    expected = network.text_model(tokens["input_ids"]).pooler_output.numpy()
    difference = np.abs(embed_texts(backbone, TEXTS) - expected).max()
    print(f"{name}, text tower: largest difference {difference:.0e}", flush=True)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SHAPES), help="default: all in SHAPES")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    runtime.configure_runtime()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in args.names:
        shape = SHAPES.get(name, (224, 224, 3))
        encoder = load_encoder(shape, backbone_names=[name], image_size=224)
        compare_image_network(name, encoder, args.images, args.repeats)
        if encoder.has_text_tower:
            compare_text_tower(name, encoder.frozen[0])


if __name__ == "__main__":
    # An empty cache, so that the text tower runs.
    with tempfile.TemporaryDirectory() as os.environ["SSL_COTRAIN_CACHE"]:
        main()
