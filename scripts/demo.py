"""Train on real text, and write a model and its chart, with nothing to download.

`python scripts/demo.py [FOLDER]` is what `make demo` runs. It shows a newcomer the whole job in a few
seconds. The text is the English of Python's own language reference. That is small enough for the plain
engine, so the demo never waits for a compile.
"""

import shlex
import shutil
import sys
from pathlib import Path

import click

from bpe_nb import Tokenizer, compression_curve, samples, train
from bpe_nb._basics.escape import printable
from bpe_nb._basics.writing import atomic_write
from bpe_nb._display.charts import new_figure, save_figure
from bpe_nb.plots import curves


# The chart is like the one that closes chapter 10: the same tokenizer on the text that it learned from and on
# text that it has not seen.
def _draw(tokenizer: Tokenizer, training: str, held_out: str, path: Path) -> None:
    measured = {"training text": training, "held-out text": held_out}
    lines = {name: compression_curve(tokenizer, text, progress=False) for name, text in measured.items()}
    figure, (ax,) = new_figure()
    title = "Each doubling of the vocabulary shortens the text, and by less than the last"
    curves(lines, title, landmarks={"bytes": (256, 1)}, ax=ax)
    save_figure(figure, path)


# The commands that we suggest should work when they are pasted. `make demo` runs in an environment of its
# own that is not on the user's path, so we name the `bpe-nb` that lies beside this Python.
def _next_steps(model: Path, text: Path) -> list[str]:
    beside, command = Path(sys.executable).with_name("bpe-nb"), "bpe-nb"
    if beside.exists() and shutil.which(command) != str(beside):
        nearby = beside.parent.is_relative_to(Path.cwd()) and beside.parent != Path.cwd()
        command = shlex.quote(str(beside.relative_to(Path.cwd()) if nearby else beside))
    model_name, text_name = shlex.quote(str(model)), shlex.quote(str(text))
    return [
        f"echo 'Hello, world' | {command} encode {model_name}",
        f"{command} compare {text_name} --model {model_name}",
        f"{command} train YOUR_FILES --vocab-size 32000 -o model.json",
        f"{command} curve YOUR_FILES --vocab-size 32000 -o curve.png",
    ]


# Now the job itself. It says what it has done after each step, and writes the held-out text too, so that
# there is something to try the commands on.
_SENTENCE = "The interpreter tokenizes unfamiliar words piece by piece."


def run(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model, chart, sample = folder / "model.json", folder / "compression.png", folder / "held_out.txt"
    training, held_out = samples.hold_out(samples.prose())
    tokenizer = train(training, 4096, special_tokens=["<|endoftext|>"], engine="plain", progress=False)
    source = f"{len(training.encode()) // 1000} kB of Python's language reference"
    click.echo(f"Learned {tokenizer.vocab_size:,} tokens from {source}. They cut a sentence like this:")
    pieces = "|".join(tokenizer.decode([i]) for i in tokenizer.encode(_SENTENCE))
    click.echo(f"\n    {pieces}\n")
    ids, data = tokenizer.encode(held_out), held_out.encode()
    click.echo(f"On text that it never saw, {len(data):,} bytes become {len(ids):,} tokens.")
    exact = "gives every byte back" if tokenizer.decode_bytes(ids) == data else "FAILS to give the text back"
    click.echo(f"That is {len(data) / len(ids):.2f} bytes per token, and decoding {exact}.\n")
    tokenizer.save(model)
    _draw(tokenizer, training, held_out, chart)
    with atomic_write(sample) as file:
        file.write(data)
    click.echo(f"Wrote {printable(f'{model}, {chart} and {sample}')}.\n\nTry next:")
    click.echo("".join(f"    {printable(step)}\n" for step in _next_steps(model, sample)))
    click.echo("To learn how it works, start at nbs/01_bytes.ipynb.")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="demo")
def main(folder: Path) -> None:
    "Train a small tokenizer, and write it and its chart to FOLDER (default: demo)."
    try:
        run(folder)
    except OSError as error:
        raise click.ClickException(printable(str(error))) from None


if __name__ == "__main__":
    main()
