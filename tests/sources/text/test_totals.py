"""Subtotals among the rows, and totals that take the whole of a long file to tell."""

import numpy as np
import pytest

import gramfit
from gramfit.errors import SourceError


def cents(count, seed=0):
    return np.random.default_rng(seed).integers(-50_000, 50_000, count).tolist()


def with_subtotals(groups, label):
    """The rows of each group of cents, and then its total under the label."""
    text = "region,item,y\n"
    for at, group in enumerate(groups):
        text += "".join(f"r{at},pen,{value / 100}\n" for value in group)
        text += f"{label.format(at)},,{sum(group) / 100}\n"
    return text + "west,pen,1\n"


@pytest.mark.parametrize("label", ["r{} Total", "Subtotal", '"Total r{}"', "r{} Ergebnis", ""])
@pytest.mark.parametrize("sizes", [(3, 4, 2), (2, 2, 2), (1, 1, 5, 3), (400, 900)], ids=str)
def test_subtotals_are_refused(read, small_blocks, sizes, label):
    groups = [cents(size, seed) for seed, size in enumerate(sizes)]
    text = with_subtotals(groups, label)
    with pytest.raises(SourceError, match=rf"line {sizes[0] + 2}: .*'y' suggest a subtotal"):
        read(text, "y")
    assert len(read(text, "y", footer=0)["y"]) == sum(sizes) + len(sizes) + 1


def sales(size):
    """Each region's rows of units and cents, and the lines for them."""
    groups = np.random.default_rng(size).integers(1, [900, 90_000], (3, size, 2))
    return groups, [[line(f"r{at},pen", row) for row in rows] for at, rows in enumerate(groups)]


def line(labels, row):
    return f"{labels},{row[0]},{row[1] / 100}\n"


@pytest.mark.parametrize("size", [6, 150])
@pytest.mark.parametrize("above", [False, True], ids=["below", "above"])
@pytest.mark.parametrize("labels", ["r{},Total", "r{},", "r{},NULL", "r{},All", "小計,"])
def test_subtotals_are_refused_on_either_side_of_their_rows(
    read, small_blocks, labels, above, size
):
    text = "region,item,x,y\n"
    for at, (rows, lines) in enumerate(zip(*sales(size), strict=True)):
        lines.insert(0 if above else size, line(labels.format(at), rows.sum(axis=0)))
        text += "".join(lines)
    with pytest.raises(SourceError, match=rf"line {2 if above else size + 2}: .* a subtotal"):
        read(text, "x y")


@pytest.mark.parametrize("size", [12, 150])
@pytest.mark.parametrize("place", [0, 5])
@pytest.mark.parametrize("rollup", [False, True])
@pytest.mark.parametrize("labels", ["Total,", "World,", "NULL,NULL"])
def test_a_grand_total_is_refused_wherever_it_lies(read, small_blocks, labels, rollup, place, size):
    groups, lines = sales(size)
    lines = [each for group in lines for each in group]
    lines.insert(place, line(labels, groups.sum(axis=(0, 1))))
    lines += [line(f"r{at},", rows.sum(axis=0)) for at, rows in enumerate(groups) if rollup]
    with pytest.raises(SourceError, match=rf"line {place + 2}: .* suggest a (sub)?total"):
        read("region,item,x,y\n" + "".join(lines), "x y")


def test_a_named_subtotal_is_refused_though_its_terms_were_rounded_afterwards(read):
    groups = np.random.default_rng(0).integers(1_000, 90_000, (2, 40)) / 100 + 0.002
    text = "".join(
        "".join(f"a,{y:.2f}\n" for y in group) + f"East Total,{group.sum():.2f}\n"
        for group in groups
    )
    with pytest.raises(SourceError, match=r"line 42: .*subtotal"):
        read(f"g,y\n{text}b,1\n", "y")


def test_a_firm_named_total_hides_no_subtotal(read):
    text = "firm,y\nTotal Wine,12.57\nAldi,301.18\nLidl,45.02\nEast Total,358.77\nSpar,1\n"
    with pytest.raises(SourceError, match=r"line 5: .*subtotal"):
        read(text, "y")


def test_a_subtotal_of_small_numbers_is_refused_under_its_name(read):
    with pytest.raises(SourceError, match=r"line 6: .*subtotal.*where=.*footer='0'"):
        read('g;x;y\n"a\nb";1;1\n\nb;4;2\nSubtotal;5;3\nc;2;4\n', "x y")


def test_subtotals_may_be_left_out_or_lack_a_value(tmp_path):
    groups = [cents(5, seed) for seed in range(3)]
    (path := tmp_path / "sales.csv").write_text(with_subtotals(groups, "Total"))
    mean = (sum(map(sum, groups)) / 100 + 1) / 16
    for where in ("region != 'Total'", "item == 'pen'"):
        fit = gramfit.fit("y ~ 1", path, where=where)
        assert (fit.n, *fit.coef) == (16, pytest.approx(mean))
    assert gramfit.fit("y ~ 1", path, cluster="item").n == 16
    with pytest.raises(SourceError, match="subtotal"):
        gramfit.fit("y ~ 1", path, where="y > -10000")


@pytest.mark.parametrize("label", ["", "Yhteensä"])
@pytest.mark.parametrize("balance", [None, 1234])
def test_a_total_of_signed_numbers_is_known_however_long_the_file(
    read, small_blocks, balance, label
):
    values = cents(2_000)
    if balance:  # So that the total is smaller than most values.
        values[0] += balance - sum(values)
    text = "g,y\n" + "".join(f"a,{value / 100}\n" for value in values)
    with pytest.raises(SourceError, match=r"line 2002: .*'y' suggests a total"):
        read(f"{text}{label},{sum(values) / 100}\n", "y")
    assert len(read(f"{text}{label},{sum(values) / 100 + 0.01}\n", "y")["y"]) == 2001


def test_threads_add_up_the_blocks_of_a_file(small_blocks, tmp_path):
    values = cents(20_000)
    (path := tmp_path / "a.csv").write_text("y\n" + "\n".join(map(str, [*values, sum(values)])))
    with pytest.raises(SourceError, match=r"line 20002: .*suggests a total"):
        gramfit.fit("y ~ 1", path, threads=4)


HONEST = {
    "binary": lambda r, n: r.integers(0, 2, n),
    "steps": lambda r, n: r.integers(-2, 3, n),
    "two digits": lambda r, n: r.integers(-99, 100, n),
    "heavy tails": lambda r, n: np.floor(r.pareto(0.8, n)),
    "constant": lambda r, n: np.full(n, 123456.0),
    "steps of a converter": lambda r, n: r.integers(-5, 6, n) * 0.00488281,
    "grid": lambda r, n: np.arange(n) * r.random(),
    "sine": lambda r, n: np.sin(np.arange(n) * np.pi / 6 + r.random()),
    "double entries": lambda r, n: np.outer(r.uniform(1, 999, n // 2).round(2), [1, -1]).ravel(),
}


@pytest.mark.parametrize("label", ["", "Total", "b"])
@pytest.mark.parametrize("draw", HONEST.values(), ids=HONEST)
def test_numbers_that_add_up_by_chance_beside_a_label_are_no_subtotals(read, draw, label):
    random = np.random.default_rng(0)
    for _ in range(10):
        values, labels = draw(random, 200).tolist(), random.choice(["a", label], 200)
        text = "g,y\n" + "".join(f"{g},{y}\n" for g, y in zip(labels, values, strict=True))
        if label:  # A closing row so named is refused for its label alone.
            text, values = text + "a,0\n", [*values, 0]
        assert read(text, "y") == {"y": values}


def test_a_firm_named_total_is_no_subtotal(read):
    text = "firm,x,y\nBP,1,12.5\nEni,2,3.1\nTotal,3,14.2\nShell,4,20\nTotal,7,5\nBP,1,1\n"
    assert len(read(text, "x y")["y"]) == 6
