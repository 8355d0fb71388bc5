"""Compares an exported ONNX model under onnxruntime with the run that it came from."""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime

import ssl_cotrain
from ssl_cotrain.data.dataset import read_images
from ssl_cotrain.data.listing import list_images


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("onnx_file")
    parser.add_argument("images", nargs="+", type=Path, help="image files")
    args = parser.parse_args()
    model = ssl_cotrain.load(args.workdir)
    listing = list_images(args.images, list(map(str, args.images)))
    image_set, _ = read_images(listing, model.encoder.shape, model.pixel_range)
    expected = model.predict_proba(image_set)
    session = onnxruntime.InferenceSession(args.onnx_file)
    (actual,) = session.run(None, {"images": image_set.values})
    print(
        f"{np.sum(actual.argmax(1) == expected.argmax(1))} of {len(actual)} labels are the same; "
        f"the largest difference in a probability is {np.abs(actual - expected).max():.0e}"
    )


if __name__ == "__main__":
    main()
