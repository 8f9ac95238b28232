"""Classifies a photograph with fb.resnet.torch's preprocessing, and so with the scores that Lua gives.

python examples/classify.py fixtures/classifier.t7 fixtures/photo.jpg

It needs the `image` extra.
"""

import argparse
import math
import sys

import numpy as np

import nn
from nn import image

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def preprocessed(path: str) -> np.ndarray:
    x = image.scale(image.load(path, 3, "float"), "^256", "bicubic")
    left, top = math.ceil((x.size(3) - 224) / 2), math.ceil((x.size(2) - 224) / 2)  # image.crop's "c" rounds down
    pixels = image.crop(x, left, top, left + 224, top + 224).numpy()
    return (pixels - MEAN[:, None, None]) / STD[:, None, None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a classifier of 3x224x224 images, without a final softmax")
    parser.add_argument("photo")
    parser.add_argument("--top", type=int, default=5, help="how many classes to print")
    options = parser.parse_args()

    model = nn.pick_network(nn.load(options.model))
    [probabilities] = nn.SoftMax().predict(model.predict(preprocessed(options.photo)[None]))
    for index in np.argsort(-probabilities)[: options.top]:
        print(f"class {index + 1}: {probabilities[index]:.6f}")


if __name__ == "__main__":
    try:
        main()
    except (nn.Error, OSError) as error:
        sys.exit(f"error: {error}")
