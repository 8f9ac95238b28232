"""Goes on with a training run that Lua saved, here or in PyTorch, and prints the loss at each step.

python examples/resume.py fixtures/resume.t7 [--pytorch]

--pytorch needs the `pytorch` extra.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import nn


def losses_here(checkpoint: dict[str, Any], method: str) -> Iterator[float]:
    model, data, labels = checkpoint["model"].training(), checkpoint["data"], checkpoint["labels"]
    criterion = nn.CrossEntropyCriterion().type(model.type())
    weights, gradients = model.getParameters()

    def feval(x: nn.torch.Tensor) -> tuple[float, nn.torch.Tensor]:
        gradients.zero()
        loss = criterion.forward(model.forward(data), labels)
        model.backward(data, criterion.backward(model.output, labels))
        return loss, gradients

    while True:
        yield getattr(nn.optim, method)(feval, weights, checkpoint["optimState"])[1][0]


def losses_in_pytorch(checkpoint: dict[str, Any], method: str) -> Iterator[float]:
    net = nn.export.to_pytorch(checkpoint["model"], checkpoint["data"]).train()
    import torch  # after to_pytorch, whose error names the extra

    optimizer = nn.export.to_pytorch_optimizer(net, method, checkpoint["optimState"])
    data, labels = torch.from_dlpack(checkpoint["data"]), torch.from_dlpack(checkpoint["labels"]).long() - 1
    while True:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(data), labels)
        loss.backward()
        optimizer.step()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", help="a table of a classifier's model, optimState, data and labels")
    parser.add_argument("--method", default="adam", choices=["sgd", "adam", "adamax", "adadelta", "adagrad", "rmsprop"])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--pytorch", action="store_true")
    options = parser.parse_args()

    checkpoint = nn.load(options.checkpoint)
    if not isinstance(checkpoint, dict) or not {"model", "optimState", "data", "labels"} <= checkpoint.keys():
        sys.exit("error: the file does not hold a table of model, optimState, data and labels")
    losses = (losses_in_pytorch if options.pytorch else losses_here)(checkpoint, options.method)
    for step, loss in zip(range(1, options.steps + 1), losses):
        print(f"step {step}: {loss:.10f}")


if __name__ == "__main__":
    try:
        main()
    except (nn.Error, OSError) as error:
        sys.exit(f"error: {error}")
