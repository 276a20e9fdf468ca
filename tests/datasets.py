"""Readers for the published series and corpora."""

import gzip

import numpy as np
import pandas as pd

from jpgm import Ragged


def sp500(folder):
    return 100 * np.diff(np.log(pd.read_csv(folder / "series/sp500.csv.gz")["Adj Close"].to_numpy()))


def earthquakes(folder):
    return np.loadtxt(folder / "series/earthquakes.txt", int)


def lambda_phage(folder):
    return "".join((folder / "series/lambda_virus.fa").read_text().splitlines()[1:])


def japanese_vowels(folder):
    """Each speaker's training batch, the test batch, and its speakers."""

    def utterances(name):
        rows = np.loadtxt(folder / "series/japanese-vowels" / name)
        return [part[:-1] for part in np.split(rows, np.flatnonzero((rows == 1).all(axis=1)) + 1)[:-1]]

    train = utterances("ae.train")
    return (
        [Ragged.from_list(train[start : start + 30]) for start in range(0, 270, 30)],
        Ragged.from_list(utterances("ae.test")),
        np.repeat(np.arange(9), [31, 35, 88, 44, 29, 24, 40, 50, 29]),
    )


def conll2000(folder, name):
    """Words, parts of speech and chunk labels, each as a list of sentences."""
    path = folder / "tagging/conll2000" / name
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    sentences = [[line.split() for line in block.splitlines()] for block in text.strip().split("\n\n")]
    return [[[token[column] for token in sentence] for sentence in sentences] for column in range(3)]
