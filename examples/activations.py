"""Saves what an inner layer of a Sequential gives for an input, to use as features.

python examples/activations.py fixtures/lenet.t7 digits.npy features.npy --layer 9
"""

import argparse
import sys

import numpy as np

import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("input", help="a .npy file")
    parser.add_argument("output", help="a .npy file")
    parser.add_argument("--layer", type=int, required=True, help="its position, from 1 as `t7 inspect` counts")
    options = parser.parse_args()

    model = nn.load(options.model)
    if not isinstance(model, nn.Sequential):
        sys.exit("error: the file does not hold a bare nn.Sequential")
    layer = model.get(options.layer)

    # Cutting the model there is safer than reading `layer.output`, which a later in-place layer may overwrite.
    while len(model) > options.layer:
        model.remove()
    features = model.predict(np.load(options.input))
    np.save(options.output, features)
    print(f"{layer.label()} gave {nn.ops.describe(features.shape)}")


if __name__ == "__main__":
    try:
        main()
    except (nn.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
