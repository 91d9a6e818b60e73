"""Reading and running the book's notebooks as a reader would."""

import json
import linecache
import re

import matplotlib.pyplot as plt
from places import NBS

CHAPTERS = [*sorted(path.stem for path in NBS.glob("[0-9]*.ipynb")), "project", "cs336"]


def cells(name, kind="code"):
    found = json.loads((NBS / f"{name}.ipynb").read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in found if cell["cell_type"] == kind]


def answers(name):
    "The code that is folded away under each exercise."
    folded = re.findall(r"<details>(.*?)</details>", "\n".join(cells(name, "markdown")), re.DOTALL)
    return ["".join(re.findall(r"`{3}py\n(.*?)`{3}", answer, re.DOTALL)) for answer in folded]


def run(sources, names=None):
    "Run the cells in order and draw their charts. Returns the names that they leave."
    names = {"__name__": "__main__", **(names or {})}
    try:
        for number, source in enumerate(sources):
            name = f"cell {number}"
            linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # as Jupyter does
            exec(compile(source, name, "exec"), names)
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")
    return names
