import re
from pathlib import Path

import pytest

import jpgm
from jpgm.io.corpora.conll import read_corpus

COLUMNS = "The DT B-NP\ncat NN I-NP\nsat VBD B-VP\n\n# # B-NP\n5 CD I-NP\nfell VBD B-VP\n. . O\n"
UNIVERSAL = "".join(
    line if line.startswith(("#", "\n")) else "{}\t{}\t_\t{}\t_\t_\t_\t_\t_\t_\n".format(*line.split())
    for line in ["# text = 我喜欢图书馆\n", "1-2 我喜欢 _", "1 我 PRON", "2 喜欢 VERB", "3 图书馆 NOUN", "\n"]
)


def cells(text, name="data.txt", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return [[token.cells for token in sentence] for sentence in read_corpus(Path(name)).sentences]


def test_train_tag_and_evaluate(run):
    cells(COLUMNS)
    trained = run(
        "tagger", "train", "data.txt", "--template", "chunking", "-o", "m.safetensors", "--forbidden", "bio"
    )
    assert ", converged" in trained.out
    report = run("tagger", "evaluate", "m.safetensors", "data.txt").out
    assert "accuracy 100.00% of 7 tokens" in report
    assert ["all", "100.00", "100.00", "100.00", "4"] in map(str.split, report.splitlines())
    Path("gbk.txt").write_bytes(COLUMNS.replace("cat", "猫").encode("gbk"))
    assert "\n猫\tNN\t" in run("tagger", "tag", "m.safetensors", "gbk.txt", "--encoding", "gbk").out
    assert "of 7 tokens" in run("tagger", "evaluate", "m.safetensors", "gbk.txt", "--encoding", "gbk").out
    assert "expected a text file" in run("tagger", "tag", "m.safetensors", "data.txt", "-o", "o.parquet").err
    cells("The DT\ndog NN\n\nfell VBD\n", "new.txt")
    assert (
        run("tagger", "tag", "m.safetensors", "new.txt").out
        == "The\tDT\tB-NP\ndog\tNN\tI-NP\n\nfell\tVBD\tB-VP\n"
    )
    assert "none is left for the labels" in run("tagger", "evaluate", "m.safetensors", "new.txt").err
    assert "overwrite" in run("tagger", "tag", "m.safetensors", "new.txt", "-o", "new.txt").err


@pytest.mark.slow
def test_conllu_keeps_all_but_the_labels(run):
    cells(UNIVERSAL, "data.conllu")
    cells(UNIVERSAL.replace("VERB", "_").replace("PRON", "X"), "new")
    run("tagger", "train", "data.conllu", "--template", "segmentation", "-o", "m.safetensors")
    assert run("tagger", "tag", "m.safetensors", "new").out == UNIVERSAL
    assert "line 4: it has no label" in run("tagger", "evaluate", "m.safetensors", "new").err


def test_segmentation(run):
    cells(UNIVERSAL, "data.conllu")
    cells("我喜欢图书馆\n", "raw.txt")
    run("tagger", "train", "data.conllu", "--template", "segmentation", "--segment", "-o", "m.safetensors")
    assert run("tagger", "tag", "m.safetensors", "raw.txt").out.split()[1::2] == list("SBEBME")


def test_a_segmenter_learns_from_labelled_characters_and_tags_all_of_a_line(run):
    cells("我 S\n喜 B\n欢 E\n")
    Path("raw.txt").write_text("我喜欢 我喜欢\n我,\n", "utf-8")
    run("tagger", "train", "data.txt", "--template", "segmentation", "--segment", "-o", "m.safetensors")
    first, second, _ = run("tagger", "tag", "m.safetensors", "raw.txt").out.split("\n\n")
    assert (first.split()[1::2], second.split()[::2]) == (list("SBESBE"), ["我", ","])
    cells("我 r\n喜 v\n")
    assert "must hold B, M, E and S" in run("tagger", "evaluate", "m.safetensors", "data.txt").err


def test_a_label_column_does_not_carry_over_between_formats(run):
    cells("我 PRON\n喜欢 VERB\n图书馆 NOUN\n")
    cells(UNIVERSAL, "data.conllu")
    run("tagger", "train", "data.txt", "--template", "segmentation", "-o", "m.safetensors")
    assert "other format" in run("tagger", "tag", "m.safetensors", "data.conllu").err
    assert run("tagger", "tag", "m.safetensors", "data.conllu", "--label", "upos").out == UNIVERSAL
    assert "new column" in run("tagger", "tag", "m.safetensors", "data.txt", "--label", "1").err


def test_a_forbidden_move_is_reported_with_its_line(run):
    cells(COLUMNS.replace("CD I-NP", "CD I-VP"))
    options = "--template", "chunking", "--forbidden", "BIO", "-o", "m.safetensors"
    assert "line 6: the labels move from 'B-NP' to 'I-VP'" in run("tagger", "train", "data.txt", *options).err


@pytest.mark.usefixtures("run")
def test_a_code_page_is_not_guessed():
    with pytest.raises(jpgm.JpgmError, match="save it as UTF-8"):
        cells("我 S\n喜 B\n欢 E\n", encoding="gbk")


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("first", ["1-2", "1-4", "0.1"])
@pytest.mark.parametrize("gap", ["\t", " "])
def test_conllu_is_known_under_any_name(first, gap):
    (sentence,) = cells(UNIVERSAL.replace("1-2", first).replace("\t", gap))
    assert [token[0] for token in sentence] == ["我", "喜欢", "图书馆"]


@pytest.mark.usefixtures("run")
def test_ten_columns_whose_first_word_is_a_number_are_not_conllu():
    (sentence,) = cells("".join(word + "\tx" * 9 + "\n" for word in ("1", "fine", "day")))
    assert [token[0] for token in sentence] == ["1", "fine", "day"]


def test_a_template_may_not_read_the_labels(run):
    cells(COLUMNS)
    outcome = run(
        "tagger", "train", "data.txt", "--template", "chunking", "--label", "1", "-o", "m.safetensors"
    )
    assert "holds the labels" in outcome.err
    assert not Path("m.safetensors").exists()


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (COLUMNS.replace(" ", "\t").replace("\n\n", "\n\t\t\n"), "utf-16"),
        (COLUMNS.replace(" ", "   ").replace("\n", " \r\n"), "utf-8-sig"),
        (f"-DOCSTART- -X- -X- O\n\n\n{COLUMNS}\n\n", "utf-8"),
        (f"Word POS Chunk\n{COLUMNS.strip()}", "utf-8"),
        (f"# Exported: today\n# id = 1\nWord POS NER_tag\n{COLUMNS}", "utf-8"),
        (re.sub(r"\S+", r'"\g<0>"', COLUMNS), "utf-8"),
    ],
)
def test_files_as_people_save_them(text, encoding):
    assert cells(text, encoding=encoding) == cells(COLUMNS)


@pytest.mark.usefixtures("run")
def test_between_tabs_a_word_may_hold_spaces():
    assert cells("New York\tB\n\u3000\tO\n") == [[["New York", "B"], ["\u3000", "O"]]]


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (COLUMNS.replace("5 CD", "5"), "a.txt", "line 6: it has 2 columns, and most have 3"),
        (f"My corpus\n{COLUMNS}", "a.txt", "line 1"),
        (COLUMNS.replace(" ", ";"), "a.txt", "separated by ';'"),
        ("\n", "a.txt", "no token"),
        (re.sub(r"(?m)^([\d-]+)", r'"\1"', UNIVERSAL), "a.txt", "line 2: CoNLL-U needs an id"),
        (UNIVERSAL.replace("VERB\t", ""), "a.conllu", "line 4"),
        (UNIVERSAL.replace("3\t", "4\t"), "a.conllu", "line 5: expected the token id 3"),
    ],
)
def test_bad_files_are_refused_with_the_place(text, name, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        cells(text, name)
