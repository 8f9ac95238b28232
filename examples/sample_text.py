"""Samples text from a char-rnn or torch-rnn checkpoint.

python examples/sample_text.py fixtures/char_rnn.t7 --start "the old" --temperature 0.5
"""

import argparse
import sys
from functools import partial

import nn
from nn.contrib.recurrent import char_rnn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--length", type=int, default=500, help="how many tokens, with those of --start")
    parser.add_argument("--start", default="", help="the text to continue")
    parser.add_argument("--temperature", type=float, default=1, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, help="gives the text that Torch7 gives for this seed")
    options = parser.parse_args()

    checkpoint = nn.load(options.checkpoint)
    model = checkpoint.get("model") if isinstance(checkpoint, dict) else checkpoint
    sample = model.sample if isinstance(model, nn.LanguageModel) else partial(char_rnn.sample, checkpoint)
    if options.seed is not None:
        nn.torch.manualSeed(options.seed)
    text = sample(options.length, options.start, options.temperature)

    # A model can give any byte: keep control codes, and bytes that are not text, away from the terminal.
    text = "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text.replace("\r\n", "\n"))
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


if __name__ == "__main__":
    try:
        main()
    except (nn.Error, OSError) as error:
        sys.exit(f"error: {error}")
