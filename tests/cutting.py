"""Making pieces so small that a short text has many borders."""

from bpe_nb._text.blocks import Block
from bpe_nb._text.documents import Log, Pieces, ready
from bpe_nb._text.ranges import Breaks, Cutting


def cut_small(monkeypatch, size, read_bytes=7):
    "Pieces of about `size` bytes, from streams that arrive `read_bytes` at a time."
    monkeypatch.setattr(Cutting.__new__, "__defaults__", (Breaks(), size, 0, False))
    monkeypatch.setattr("bpe_nb._jobs.framing.Framing.pieces.__defaults__", (size,))
    monkeypatch.setattr("bpe_nb._jobs.tally.TALLY_BYTES", size)
    monkeypatch.setattr("bpe_nb._jobs.encoding.BLOCK_BYTES", 0)
    monkeypatch.setattr("bpe_nb._text.ranges._GLANCE_BYTES", size // 8)
    monkeypatch.setattr("bpe_nb._corpus.opening.BLOCK_BYTES", read_bytes)


def pieces_of(blocks: list[Block], run):
    return Pieces(map(ready, blocks), run, Log())
