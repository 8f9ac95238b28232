"""Stylises an image with a fast-neural-style or texture_nets model.

python examples/stylise.py candy.t7 photo.jpg painted.png

It needs the `image` extra.
"""

import argparse
import sys

import numpy as np

import nn

try:
    from PIL import Image, ImageOps
except ImportError:
    sys.exit('error: this needs the `image` extra: run `pip install ".[image]"` in the torch7-nn checkout')

VGG_MEAN = np.array([103.939, 116.779, 123.68])  # blue, green, red
RESNET_MEAN, RESNET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

# How pixels from 0 to 1 go into a network, and how its output comes back.
ENCODE = {
    "plain": lambda x: x,
    "vgg": lambda x: x[..., ::-1] * 255 - VGG_MEAN,
    "resnet": lambda x: (x - RESNET_MEAN) / RESNET_STD,
}
DECODE = {
    "vgg": lambda y: (y + VGG_MEAN)[..., ::-1] / 255,
    "resnet": lambda y: y * RESNET_STD + RESNET_MEAN,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("image")
    parser.add_argument("output")
    options = parser.parse_args()

    checkpoint = nn.load(options.checkpoint)
    if isinstance(checkpoint, nn.Module):  # texture_nets saves the bare network
        model, going_in, coming_out = checkpoint, "plain", "vgg"
    elif isinstance(checkpoint, dict) and isinstance(checkpoint.get("model"), nn.Module):
        model = checkpoint["model"]
        going_in = coming_out = "resnet" if dict(checkpoint.get("opt", {})).get("preprocessing") == "resnet" else "vgg"
    else:
        sys.exit("error: the file holds neither a network nor a table with one under `model`")

    pixels = np.asarray(ImageOps.exif_transpose(Image.open(options.image)).convert("RGB")) / 255
    batch = ENCODE[going_in](pixels).transpose(2, 0, 1)[None]  # 1 x 3 x height x width
    painted = DECODE[coming_out](model.predict(batch)[0].transpose(1, 2, 0))
    Image.fromarray(np.rint(painted.clip(0, 1) * 255).astype(np.uint8)).save(options.output)


if __name__ == "__main__":
    try:
        main()
    except (nn.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
