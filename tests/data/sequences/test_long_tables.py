import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import jpgm
from jpgm import HMM, JpgmError, Ragged
from tests import datasets

LONG = pd.DataFrame(
    {
        "id": ["b", "a", "b", "a", "b"],
        "t": [10, 9, 2, 1, 3],
        "ball": ["red", "white", "red", "red", "white"],
        "box": [2, 1, 0, 0, 1],
    },
    index=[7, 3, 5, 1, 0],
)
SEQUENCES = {"a": ["red", "white"], "b": ["red", "white", "red"]}


@pytest.fixture
def batch():
    return Ragged.from_frame(LONG, by="id", order="t", columns="ball")


def test_rows_are_grouped_and_sorted(batch):
    assert dict(zip(batch.index, map(list, batch), strict=True)) == SEQUENCES
    indexed = Ragged.from_frame(LONG.set_index(["id", "t"])["ball"], by="id", order="t")
    assert_array_equal(indexed.values, batch.values)
    assert_array_equal(Ragged.from_frame(LONG, by="id", columns="t").values, [9, 1, 10, 2, 3])
    assert list(Ragged.from_frame(LONG, by=["id", "ball"]).index[-1:]) == [("b", "white")]
    assert list(Ragged.from_list(SEQUENCES).index) == list(Ragged.from_list(LONG.groupby("id").t).index)


@pytest.mark.parametrize("index", [LONG.index, [0, 0, 1, 1, 1]], ids=["unique", "repeated"])
def test_answers_return_to_their_rows(boxes, index):
    long = LONG.set_axis(index)
    table = boxes.annotate(Ragged.from_frame(long, by="id", order="t", columns="ball"))
    assert list(table.index) == list(index)
    a, b = (np.asarray(boxes.marginals(steps)) for steps in SEQUENCES.values())
    assert_allclose(table.iloc[:, 1:], [b[2], a[1], b[0], a[0], b[1]], atol=1e-6)


def test_part_of_a_batch_keeps_its_rows(boxes, batch):
    assert list(batch[1:].index) == list(batch[batch.index == "b"].index) == ["b"]
    assert_frame_equal(boxes.annotate(batch[1:]), boxes.annotate(batch).loc[[7, 5, 0]], atol=1e-6)


def test_a_batch_without_an_index_is_labelled_by_sequence_and_step(boxes):
    rows = [("a", 0), ("a", 1), ("b", 0), ("b", 1), ("b", 2)]
    for sequences in (SEQUENCES, {name: pd.Series(steps) for name, steps in SEQUENCES.items()}):
        assert list(boxes.annotate(Ragged.from_list(sequences)).index) == rows


def test_known_states_are_matched_by_index(boxes, batch):
    expected = boxes.log_prob(Ragged.from_list(SEQUENCES), [[0, 1], [0, 1, 2]])
    unsorted = Ragged.from_frame(LONG, by="id", columns="box")
    for hidden in (LONG["box"], LONG["box"].sort_index(), unsorted, pd.Series({"b": [0, 1, 2], "a": [0, 1]})):
        assert_allclose(boxes.log_prob(batch, hidden), expected, rtol=1e-6)


def test_states_without_an_index_are_refused_for_a_table_that_was_sorted(boxes, batch):
    with pytest.raises(JpgmError, match="order of the table or of the batch"):
        boxes.log_prob(batch, LONG["box"].to_numpy())
    assert list(boxes.mode(batch).index) == list(boxes.marginals(batch).index) == ["a", "b"]
    assert (boxes.log_prob(batch, boxes.mode(batch)) < boxes.log_prob(batch)).all()


def test_a_model_picks_its_columns_out_of_a_long_table():
    chain = jpgm.MarkovChain.estimate(Ragged.from_frame(LONG, by="id", order="t", columns=["box"]))
    assert_allclose(
        chain.log_prob(Ragged.from_frame(LONG.assign(other=0.5), by="id", order="t")), 0, atol=1e-6
    )


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (LONG, {"by": "ID"}, "by: there is no column or index level 'ID'; did you mean 'id'"),
        (LONG, {"by": "id", "columns": ["bal"]}, "columns: there is no column 'bal'"),
        (LONG.assign(t=1), {"by": "id", "order": "t"}, "sequence a has two rows at 1"),
        (LONG.assign(t=[1, None, 2, 3, 4]), {"by": "id", "order": "t"}, "row 3 has no 't'"),
        (LONG.astype({"t": str}), {"by": "id", "order": "t"}, "'t' is text, which may not sort as it should"),
    ],
)
def test_a_table_whose_order_is_unclear_is_refused(frame, options, message):
    with pytest.raises(JpgmError, match=message):
        Ragged.from_frame(frame, **options)


@pytest.mark.slow
def test_regimes_of_the_stock_market_lie_on_their_own_dates(data_folder, key):
    prices = pd.read_csv(data_folder / "series/sp500.csv.gz", index_col="Date", parse_dates=True)
    returns = 100 * np.log(prices["Adj Close"]).diff()
    hmm = HMM.fit(key, returns, 2).model
    prices["is_wild"] = hmm.annotate(returns)["mode"] == hmm.emission.covariance.argmax()
    assert prices.loc["2008-10", "is_wild"].all()
    assert not prices.loc["2017", "is_wild"].any()


@pytest.mark.slow
def test_japanese_vowels_from_one_shuffled_table(data_folder, key):
    train, test, speakers = datasets.japanese_vowels(data_folder)
    utterances = [(at, "train", steps) for at, own in enumerate(train) for steps in own]
    utterances += [(at, "test", steps) for at, steps in zip(speakers, test, strict=True)]
    long = pd.concat(
        pd.DataFrame(steps).add_prefix("c").assign(id=number, t=range(len(steps)), speaker=at, part=part)
        for number, (at, part, steps) in enumerate(utterances)
    ).sample(frac=1, random_state=0)
    columns, held_out = [f"c{at}" for at in range(12)], long[long.part == "test"]
    batch, scores = Ragged.from_frame(held_out[held_out.columns[::-1]], by="id", order="t"), {}
    for speaker, own in long[long.part == "train"].groupby("speaker"):
        steps = Ragged.from_frame(own, by="id", order="t", columns=columns)
        scores[speaker] = HMM.fit(key, steps, 3, kind="diagonal", restarts=3).model.log_prob(batch)
    found = pd.DataFrame(scores, batch.index).idxmax(axis=1)
    # The published figure for continuous HMMs is 96.2%.
    assert (found == held_out.groupby("id").speaker.first()).mean() > 0.95


def test_a_networks_answers_are_assigned_to_a_filtered_frame(data_folder):
    frame = pd.read_csv(data_folder / "tables/coronary.csv.gz")
    net = jpgm.BayesNet.estimate(frame, {"Pressure": ["Smoking", "M. Work"]}, prior=jpgm.Dirichlet(0))
    some = frame[frame["Family"] == "pos"].sample(frac=1, random_state=0)
    some["high"] = net.marginals(some.drop(columns="Pressure")).to_frame()["Pressure", ">140"]
    shares = (frame["Pressure"] == ">140").groupby([frame["Smoking"], frame["M. Work"]]).transform("mean")
    assert_allclose(some["high"], shares[some.index], atol=1e-5)
