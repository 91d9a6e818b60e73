"""Each job, as each library would do it.

The benchmark times the same jobs in several libraries. This file holds the jobs, so that anyone can
check that each library is used fairly. A library is imported only when a job needs it, ours included.
"""

import gzip
import io
import json
import os
import random
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

END = "<|endoftext|>"
# The pattern of Andrej Karpathy's nanochat stands for any regex that is not one of our named ones.
NANOCHAT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
Work = Callable[[], int]


# A contestant is a function that gets ready, off the clock, and returns the work to be timed. That work
# returns a number, such as how many ids it made, on which all contestants must agree. Each is given the
# corpus, and a folder that holds the tokenizers' files and any output.
#
# A corpus is UTF-8 text whose documents are separated by `<|endoftext|>`. Peers that cannot read such a
# file are fed its documents from Python.
def documents(path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8", newline="") as file:
        unfinished = ""
        for part in iter(lambda: file.read(4_000_000), ""):
            *finished, unfinished = (unfinished + part).split(END)
            yield from finished
    yield unfinished


def peak_mib() -> float:
    "The most memory that this process has held. On Linux, `getrusage` would count its parent's too."
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    return float((resource := import_module("resource")).getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def _load(who: str, file: Path) -> Any:
    library, name = import_module(who), str(file)
    if who == "bpe_nb":
        return library.load(name)
    if who == "sentencepiece":
        return library.SentencePieceProcessor(model_file=name)
    if who == "tiktoken":  # It knows a vocabulary by its address, and we hand it the file instead.
        known: Any = import_module("tiktoken_ext.openai_public")
        known.load_tiktoken_bpe = lambda *_, **__: import_module("tiktoken.load").load_tiktoken_bpe(name)
        return library.Encoding(**known.o200k_base())
    if who == "gigatoken":
        readers = {
            ".tiktoken": library.Tokenizer.from_tiktoken,
            ".model": library.Tokenizer.from_sentencepiece,
        }
        return readers.get(file.suffix, library.Tokenizer)(name)
    tokenizer = library.Tokenizer.from_json(name) if who == "tokie" else library.Tokenizer.from_file(name)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _n_ids(who: str, tokenizer: Any, texts: list[str]) -> int:
    "Encode `texts` in the quickest way that the library has."
    if who == "tokie":
        return len(tokenizer.encode_batch_flat(texts, add_special_tokens=False)[0])
    if who == "snaptokens":
        return len(tokenizer.encode_batch_flat(texts)[0]) // 4
    if who in ("tokenizers", "fastokens"):
        batch = tokenizer.encode_batch(texts, add_special_tokens=False)
    elif who == "tiktoken":
        batch = tokenizer.encode_ordinary_batch(texts)
    else:
        batch = tokenizer.encode(texts) if who == "sentencepiece" else map(tokenizer.encode, texts)
    return sum(map(len, batch))


# From a file to a vocabulary. `obvious` is the trainer of the merging chapter,
# and `plain` is the library's without compiled code.
def train(who: str, path: Path, folder: Path, size: int = 32_000, pattern: str = "gpt2") -> Work:
    from bpe_nb import stages, train_files
    from bpe_nb._text.patterns import PATTERNS

    def ours() -> int:
        engine = "plain" if who == "plain" else "compiled"
        return len(train_files(path, size, special_tokens=[END], pattern=pattern, engine=engine).vocab)

    def obvious() -> int:
        counts = stages.count_words(path.read_bytes().decode(errors="replace"), special_tokens=[END])
        return 257 + len(stages.train(counts, size - 1))

    def gigatoken() -> int:
        peer = import_module(who)
        return len(peer.train_bpe(peer.TextFileSource([str(path)], separator=END.encode()), size, [END])[0])

    def gigabpe() -> int:
        return len(import_module(who).train_bpe([str(path)], vocab_size=size, pretokenizer="bytelevel")[0])

    def rustbpe() -> int:
        peer = import_module(who).Tokenizer()
        peer.train_from_iterator(
            documents(path), size, buffer_size=256, pattern=PATTERNS.get(pattern, pattern)
        )
        return int(peer.vocab_size)

    return {each.__name__: each for each in (obvious, gigatoken, gigabpe, rustbpe)}.get(who, ours)


# SentencePiece's kind of vocabulary, from the lines of a file, with the settings of Llama's.
def train_pieces(who: str, path: Path, folder: Path) -> Work:
    library = import_module(who)
    lines = [line for text in documents(path) for line in text.split("\n") if 0 < len(line.encode()) <= 4192]
    if who == "bpe_nb":
        return lambda: len(library.train(lines, 16_000, alphabet="characters", engine="compiled").vocab)

    def work() -> int:
        library.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=(model := io.BytesIO()),
            model_type="bpe",
            vocab_size=16_000,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            character_coverage=0.99995,
            byte_fallback=True,
            split_digits=True,
            allow_whitespace_only_pieces=True,
            num_threads=os.cpu_count(),
            minloglevel=2,
        )
        return len(library.SentencePieceProcessor(model_proto=model.getvalue()))

    return work


# A folder with a file for each language, or the one file of the warm-up.
def train_mix(who: str, path: Path, folder: Path, merges: str) -> Work:
    sources = {file.name: file for file in path.iterdir()} if path.is_dir() else {"en": path}
    options = {"fair_on": {name: folder / "parallel" / name for name in sources}} if merges == "fair" else {}
    return lambda: len(
        import_module(who).train_files(sources, 32_000, pattern="gpt2", engine="compiled", **options).vocab
    )


def count(who: str, path: Path, folder: Path, workers: int) -> Work:
    return lambda: len(
        import_module(who).count_files(path, pattern="gpt2", workers=workers, engine="compiled")
    )


# From a file to ids. Only `bpe_nb` also writes them to disk.
def encode(who: str, path: Path, folder: Path, model: str = "GPT-2.json", workers: int | None = None) -> Work:
    tokenizer, rest = _load(who, folder / model), documents(path)
    if who == "bpe_nb":
        (out := folder / "ids.bin").unlink(missing_ok=True)
        return lambda: int(
            tokenizer.encode_file(path, out, separator=END, end_of_document=None, workers=workers)
        )
    if who == "gigatoken":
        awkward = import_module("awkward")
        source = import_module(who).TextFileSource([str(path)], separator=END.encode())
        return lambda: int(awkward.sum(awkward.num(tokenizer.encode_files(source))))
    return lambda: sum(_n_ids(who, tokenizer, batch) for batch in iter(lambda: list(islice(rest, 512)), []))


# A corpus as it is published: eight files of documents of up to 3,000 characters, in one of four forms. They
# are written on first use, off the clock. Again only `bpe_nb` writes the ids to disk.
def _shard_files(path: Path, folder: Path, form: str) -> list[str]:
    files = [folder / f"{path.stem}-{number}.{form}" for number in range(8)]
    if not files[-1].exists():
        texts = [text[at : at + 3000] for text in documents(path) for at in range(0, len(text), 3000)]
        for number, file in enumerate(files):
            some = texts[len(texts) * number // 8 : len(texts) * (number + 1) // 8]
            rows = [{"id": row, "text": text} for row, text in enumerate(some)]
            if form == "parquet":
                table = import_module("pyarrow").Table.from_pylist(rows)
                import_module("pyarrow.parquet").write_table(table, file, 1000, compression="zstd")
            else:
                data = (END.join(some) if form == "txt" else "\n".join(map(json.dumps, rows))).encode()
                file.write_bytes(gzip.compress(data, 4) if form.endswith(".gz") else data)
    return [*map(str, files)]


def shards(who: str, path: Path, folder: Path, form: str, model: str = "GPT-2.json") -> Work:
    tokenizer, files = _load(who, folder / model), _shard_files(path, folder, form)
    if who == "bpe_nb":
        shutil.rmtree(out := folder / "shards", ignore_errors=True)
        options = {"separator": END} if form == "txt" else {}
        return lambda: int(tokenizer.encode_files(files, out, end_of_document=None, **options).n_ids)
    peer, awkward = import_module(who), import_module("awkward")
    if form == "txt":
        source = peer.TextFileSource(files, separator=END.encode())
    else:
        source = (peer.ParquetFileSource if form == "parquet" else peer.JsonlFileSource)(files)
    return lambda: int(awkward.sum(awkward.num(tokenizer.encode_files(source))))


# Encoding leaves its shards in the folder, and the other two steps shuffle those.
def shuffle(who: str, path: Path, folder: Path, step: str) -> Work:
    library = import_module(who)
    tokens, mixed = folder / f"{path.stem}-tokens", folder / "mixed"
    shutil.rmtree(tokens if step == "encode" else mixed, ignore_errors=True)
    if step == "encode":
        tokenizer, files = _load(who, folder / "GPT-2.json"), _shard_files(path, folder, "jsonl")
        return lambda: int(tokenizer.encode_files(files, tokens).n_ids)
    return lambda: int(library.TokenFiles(tokens).shuffled(mixed, seed=1, unique=step == "unique").n_ids)


# A whole script, which is timed from outside: it imports the library, loads a tokenizer and encodes a text.
def script(who: str, path: Path, folder: Path, model: str) -> int:
    return _n_ids(who, _load(who, folder / model), [path.read_bytes().decode().replace(END, "\n")])


# A server that has just loaded its tokenizer. Each of eight threads encodes a request of 2,000 characters,
# waits a millisecond as if for the network, and takes the next. The time is that of the slowest request.
def server(who: str, path: Path, folder: Path, model: str) -> tuple[float, int]:
    text = path.read_bytes().decode().replace(END, "\n")
    requests = [text[at : at + 2000] for at in range(0, len(text), 2000)]
    tokenizer = _load(who, folder / model)

    def serve(thread: int) -> list[tuple[float, int]]:
        served = []
        for request in requests[thread::8]:
            time.sleep(0.001)
            start = time.perf_counter()
            n_ids = _n_ids(who, tokenizer, [request])
            served.append((time.perf_counter() - start, n_ids))
        return served

    with ThreadPoolExecutor(8) as pool:
        seconds, sizes = zip(*chain.from_iterable(pool.map(serve, range(8))))
    return max(seconds), sum(sizes)


# An application has its text in memory. These jobs encode short lines one call at a time, encode a batch of
# documents into lists, and decode, in long runs and line by line. The lines are encoded once beforehand, as
# they would be in a server that has been running for a while, and then *other* lines are timed.
def _calls_of(who: str, file: Path) -> tuple[Callable[[Any], Any], ...]:
    "The library's way to encode a text, to encode a batch, and to decode, with lists of ids and `str`."
    if who in ("bpe_nb", "tiktoken"):
        ours = _load("bpe_nb", file)
        tokenizer = ours.to_tiktoken() if who == "tiktoken" else ours
        return tokenizer.encode, tokenizer.encode_batch, tokenizer.decode
    peer = _load(who, file)
    if who == "gigatoken":
        return (
            lambda text: peer.encode(text).tolist(),
            peer.encode_batch_list,
            lambda ids: peer.decode(ids).decode(),
        )
    return (
        lambda text: peer.encode(text).ids,
        lambda texts: [each.ids for each in peer.encode_batch(texts)],
        peer.decode,
    )


def calls(who: str, path: Path, folder: Path, call: str) -> Work:
    with open(path, encoding="utf-8", newline="") as file:
        batch = file.read(20_000_000).split(END)
    encode, encode_batch, decode = _calls_of(who, folder / "GPT-2.json")
    if call == "encode_document":
        return lambda: sum(len(encode(document)) for document in batch)
    if call == "encode_batch":
        return lambda: sum(map(len, encode_batch(batch)))
    if call == "decode":
        all_ids = encode_batch(batch)
        return lambda: sum(len(decode(ids)) for ids in all_ids)
    lines = [line for document in batch for line in document.splitlines() if 20 < len(line) < 100][:200_000]
    earlier = [encode(line) for line in lines[::2]]
    if call == "decode_line":
        return lambda: sum(len(decode(ids)) for ids in earlier)
    return lambda: sum(len(encode(line)) for line in lines[1::2])


# A transformers tokenizer is called on batches of 1,000 documents, as `datasets.map` calls it. Ours is the
# same tokenizer with `accelerated=True`.
def under_transformers(who: str, path: Path, folder: Path, model: str, **options: Any) -> Work:
    tokenizer = _load("bpe_nb", folder / model).to_transformers(accelerated=who == "bpe_nb")
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    with open(path, encoding="utf-8", newline="") as file:
        texts = file.read(20_000_000).split(END)
    texts = [text[at : at + 3000] for text in texts for at in range(0, len(text), 3000)]
    batches = [texts[at : at + 1000] for at in range(0, len(texts), 1000)]
    return lambda: sum(len(ids) for batch in batches for ids in tokenizer(batch, **options)["input_ids"])


# A file of conversations to ids. Only `bpe_nb` also finds the loss masks, and writes both to disk.
def _chat_file(path: Path, folder: Path, mean_size: int) -> Path:
    with open(path, encoding="utf-8", newline="") as file:
        text = io.StringIO(file.read(20_000_000).replace(END, "\n"))
    rng = random.Random(0)
    with open(out := folder / "chats.jsonl", "w", encoding="utf-8") as file:
        while True:
            roles = ["user", "assistant"] * rng.randint(1, 4)
            contents = [text.read(1 + int(rng.expovariate(1 / mean_size))) for _ in roles]
            if not all(contents):
                return out
            messages = [{"role": role, "content": content} for role, content in zip(roles, contents)]
            print(json.dumps({"messages": messages}), file=file)


def chats(who: str, path: Path, folder: Path, mean_size: int) -> Work:
    tokenizer = import_module("bpe_nb").load("HuggingFaceTB/SmolLM2-135M-Instruct", missing_bytes="drop")
    rows = _chat_file(path, folder, mean_size)
    if who == "bpe_nb":
        shutil.rmtree(out := folder / "shards", ignore_errors=True)
        return lambda: int(tokenizer.encode_files(rows, out, chat=True).n_ids)
    apply = tokenizer.to_transformers().apply_chat_template

    def work() -> int:
        with open(rows, encoding="utf-8") as file:
            return sum(len(apply(json.loads(line)["messages"], return_dict=False)) for line in file)

    return work


# Learning 10,000 merges, and segmenting a file with them, beside subword-nmt.
def learn_classic(who: str, path: Path, folder: Path) -> Work:
    from bpe_nb import Corpus, classic

    def work() -> int:
        if who == "bpe_nb":
            return len(classic.learn_codes(Corpus(path), 10_000).merges)
        with open(path, encoding="utf-8") as file:
            import_module("subword_nmt.learn_bpe").learn_bpe(file, codes := io.StringIO(), 10_000)
        return codes.getvalue().count("\n") - 1

    return work


def segment_classic(who: str, path: Path, folder: Path) -> Work:
    from bpe_nb import Corpus, classic

    codes, out = classic.learn_codes(Corpus(path), 10_000), folder / "segmented.txt"
    codes.save(folder / "codes.txt")

    def work() -> int:
        if who == "bpe_nb":
            codes.segment_file(path, out)
        else:
            with open(folder / "codes.txt", encoding="utf-8") as file:
                peer = import_module("subword_nmt.apply_bpe").BPE(file)
            with open(path, encoding="utf-8") as lines, open(out, "w", encoding="utf-8") as file:
                file.writelines(map(peer.process_line, lines))
        return os.path.getsize(out)

    return work
