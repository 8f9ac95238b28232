"""Trains a new last layer for a classifier, on top of its frozen features.

python examples/fine_tune.py fixtures/lenet.t7 samples.npy labels.npy tuned.t7
"""

import argparse
import sys

import numpy as np

import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a Sequential whose last layer with weights is a Linear")
    parser.add_argument("samples", help="a .npy file that holds a batch")
    parser.add_argument("labels", help="a .npy file with the class of each sample, counted from 1")
    parser.add_argument("output", help="a .t7 file")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rate", type=float, default=0.1)
    options = parser.parse_args()

    model, labels = nn.load(options.model), np.load(options.labels)
    if not isinstance(model, nn.Sequential) or not any(isinstance(layer, nn.Linear) for layer in model):
        sys.exit("error: the file does not hold a bare nn.Sequential with a Linear in it")
    while not isinstance(model.get(len(model)), nn.Linear):
        model.remove()
    features = model.remove().predict(np.load(options.samples))  # once, since they do not change

    head = nn.Sequential().add(nn.Linear(features.shape[1], int(labels.max()))).add(nn.LogSoftMax())
    head, criterion = head.type(model.type()), nn.ClassNLLCriterion().type(model.type())
    for _ in range(options.steps):
        criterion.forward(head.forward(features), labels)
        head.zeroGradParameters()
        head.backward(features, criterion.backward(head.output, labels))
        head.updateParameters(options.rate)

    print(f"{np.mean(head.predict(features).argmax(axis=1) + 1 == labels):.0%} of the samples are right")
    for layer in head:
        model.add(layer)
    nn.save(options.output, model.evaluate().clearState())


if __name__ == "__main__":
    try:
        main()
    except (nn.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
