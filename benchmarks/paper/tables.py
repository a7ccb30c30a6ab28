"""The tables of benchmarks/paper/README.md, as Markdown."""

from collections.abc import Callable

import pandas as pd

from benchmarks.paper.design import DATA_SETS, IMAGE_SCORES, RATES, UNHIDDEN
from benchmarks.paper.results import Results

SIGNIFICANCE = 0.01
CLASSIFIERS = ["random forest accuracy", "SVC accuracy"]
CLUSTERERS = ["k-means ami", "agglomerative ami"]
ACRONYMS = {"rmse": "RMSE", "psnr": "PSNR", "ssim": "SSIM", "ami": "AMI"}


def tables(results: Results) -> dict[str, str]:
    """Each table by its title."""
    scores = results.scores.melt(["data", "pattern", "rate", "method"], var_name="score")
    scores = scores.sort_values("data", key=lambda names: pd.factorize(names)[0], kind="stable")

    def average(names: list[str], by: list[str], rows: pd.DataFrame = scores) -> pd.DataFrame:
        chosen = rows[rows["score"].isin(names)].dropna(subset="value")
        return chosen.pivot_table("value", by, "method", sort=False)

    ends = scores[(scores["pattern"] == "grid") & scores["rate"].isin([RATES[0], RATES[-1]])]
    ends = ends.assign(rate=ends["rate"].map("{:.1%}".format))
    made = {
        "RMSE, mean of the seven rates": _best(average(["rmse"], ["data", "pattern"]), min),
        "PSNR and SSIM, mean of all gaps": _best(average(["psnr", "ssim"], ["data", "score"]), max),
        "Wilcoxon's tests, won-lost": _tests(results.tests),
        "Downstream, mean of all gaps": _best(
            average(CLASSIFIERS + CLUSTERERS, ["data", "score"]), max
        ),
        "Accuracy under grid gaps, mean of the two classifiers": _best(
            average(CLASSIFIERS, ["data", "rate"], ends), max
        ),
        "Parameters, and seconds to fit": _fits(results.fits),
        "GAIN on MNIST with the same gaps in training": results.gain.set_index("rate"),
        "RMSE of filler at 50%, by search": results.searches.set_index(["data", "steps"]).map(
            "{:.3f}".format
        ),
    }
    return {title: _markdown(table) for title, table in made.items()}


def _best(table: pd.DataFrame, best: Callable[[pd.Series], float]) -> pd.DataFrame:
    """Figures as text, with each row's best method in bold."""

    def written(row: pd.Series) -> pd.Series:
        text = row.map(("{:.1f}" if "psnr" in row.name else "{:.3f}").format)
        rounded = text.drop(UNHIDDEN, errors="ignore").astype(float)
        return text.mask(
            text.index.isin(rounded.index[rounded == best(rounded)]), "**" + text + "**"
        )

    return table.apply(written, axis=1)


def _tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Of each pattern's 21 tests, how many are significant for our method, and against it."""
    tests = tests[tests["rival"] != "mean"]
    verdicts = pd.concat(
        [tests[f"{score} lead"] * (tests[f"{score} p"] < SIGNIFICANCE) for score in IMAGE_SCORES],
        axis=1,
    )
    counts = tests.assign(
        pair=tests["method"] + " v " + tests["rival"],
        won=(verdicts > 0).sum(axis=1),
        lost=(verdicts < 0).sum(axis=1),
    ).pivot_table(["won", "lost"], ["data", "pattern"], "pair", "sum", sort=False)
    return counts["won"].astype(str) + "-" + counts["lost"].astype(str)


def _fits(fits: pd.DataFrame) -> pd.DataFrame:
    sizes = fits["parameters"].map("{:,}".format) + fits["seconds"].map(" ({:.0f} s)".format)
    fits = fits.assign(
        size=sizes.mask(fits["neighbours"] > 0, fits["neighbours"].map("k = {:.0f}".format))
    )
    return fits.pivot_table("size", "data", "method", "first", sort=False).drop(columns="mean")


def _markdown(table: pd.DataFrame) -> str:
    def name(cell: object) -> str:
        words = DATA_SETS.get(str(cell), str(cell)).split(" ")
        return " ".join(ACRONYMS.get(word, word) for word in words)

    table = table.reset_index()
    if "data" in table:
        table["data"] = table["data"].mask(table["data"].duplicated(), "")
    rows = [table.columns, *table.itertuples(index=False)]
    head, *body = ("| " + " | ".join(map(name, row)) + " |" for row in rows)
    return "\n".join([head, "|---" * table.shape[1] + "|", *body])
