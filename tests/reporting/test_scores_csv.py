import pandas as pd

import sparker
from sparker.reporting.scores_csv import write_scores


def write_and_read_scores(result, directory):
    write_scores(result, directory / "scores.csv")
    return pd.read_csv(directory / "scores.csv", dtype=str)


def test_write_scores_identifiers_are_written_verbatim(rng, tmp_path):
    inspected_path = tmp_path / "inspected.csv"
    inspected_path.write_text('x,score\n1.5,=1+1\n2,007\n\n3,-4\n4,@a\n5,"x,y"\n')
    result = sparker.detect(
        pd.DataFrame({"x": rng.random(20)}), inspected_path, columns="x", toys=9
    )
    scores = write_and_read_scores(result, tmp_path)
    assert list(scores) == ["row", "score", "component", "score_input", "line"]
    assert scores["score_input"].tolist() == ["'=1+1", "007", "-4", "'@a", "x,y"]
    assert scores["line"].tolist() == ["2", "3", "5", "6", "7"]


def test_write_scores_formulas_in_cells_and_header_are_escaped(rng, tmp_path):
    formulas = ["=1+1", " =A1", "\t@x", '-2+"a"', "+cmd|x\n=y"]
    inspected = pd.DataFrame({"x": rng.random(5), "=name": pd.Categorical(formulas)}, formulas)
    result = sparker.detect(pd.DataFrame({"x": rng.random(20)}), inspected, columns="x", toys=9)
    scores = write_and_read_scores(result, tmp_path)
    expected = [f"'{formula}" for formula in formulas]
    assert scores["'=name"].tolist() == scores["index"].tolist() == expected
    assert list(map(float, scores["score"])) == result.scores.tolist()
