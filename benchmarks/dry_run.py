"""Times `train --dry-run` on directories of small files, with an empty cache.

Usage: python benchmarks/dry_run.py [FILE_COUNT ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import measure_command, print_result
from PIL import Image

FILE_COUNTS = (10_000, 100_000)
CLASS_COUNT, LABEL_COUNT, IMAGE_SIDE = 10, 100, 8


def write_images(directory, file_count):
    images = np.random.default_rng(0).integers(
        0, 256, (file_count, IMAGE_SIDE, IMAGE_SIDE), np.uint8
    )
    for index, image in enumerate(images):
        parent = directory / (
            f"class_{index % CLASS_COUNT}" if index < LABEL_COUNT else "unlabelled"
        )
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index}.png")


def main():
    for file_count in map(int, sys.argv[1:] or FILE_COUNTS):
        with tempfile.TemporaryDirectory() as directory:
            images = Path(directory, "images")
            write_images(images, file_count)
            usage = measure_command(
                "train", images, "--dry-run", SSL_COTRAIN_CACHE=f"{directory}/cache"
            )
        print_result(
            f"--dry-run on {file_count:,} files", f"{usage.seconds:.1f} s", f"{usage.megabytes} MB"
        )


if __name__ == "__main__":
    main()
