"""Training takes a curve, a pair or a penalty where the rows show it, and not otherwise."""

import weakref
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import adclick
from adclick.model.inputs import choose_features
from adclick.model.terms.term import Entry
from adclick.options import TrainingOptions
from adclick.tables.dataset import Dataset
from adclick.training.fitting import search
from adclick.training.fitting.design import Design, Matrix, Nonzeros, Part, Shape
from adclick.training.fitting.folds import Folds
from adclick.training.fitting.inputs import describe_feature
from adclick.training.fitting.learn import learn
from adclick.training.fitting.penalties import degrees_of_freedom
from adclick.training.fitting.solvers import descend, minimise
from adclick.training.recipe import Recipe, training_of
from tests.support import MIXED_OPTIONS, crossed, pipeline_probabilities, shaped, visitors


def kinds(model):
    return sorted(term.kind for term in model.card.parameters.terms)


def chances(model, **columns):
    return model.predict(pd.DataFrame(columns))["probability"].to_numpy()


def test_straight_lines_stay_plain_and_noise_is_not_shown_better():
    model = adclick.train(visitors(3000))
    assert kinds(model) == ["line", "line"]
    assert model.card.notes[0].startswith("Training kept the plain model")
    generator = np.random.default_rng(0)
    noise = pd.DataFrame(generator.integers(0, 30, (6000, 6))).add_prefix("c")
    table = noise.assign(Clicked=generator.random(6000) < 0.2)
    model = adclick.train(table, features=["c0", "c1"], categorical=list(noise)[2:])
    assert model.card.evaluation.verdict.result != "better"
    assert "a penalty" in model.card.notes[0]


def test_a_tiny_table_gets_no_curve_and_no_pair():
    for seed in range(6):
        generator = np.random.default_rng(seed)
        table = pd.DataFrame(generator.normal(size=(16, 2)), columns=["x", "z"])
        table["Clicked"] = generator.random(16) < expit(2 * table["x"])
        assert kinds(adclick.train(table, features=["x", "z"], test_size=0)) == ["line", "line"]


def test_a_hill_becomes_a_curve_that_is_flat_beyond_the_range():
    def truth(age):
        return expit(0.5 - ((age - 45) / 12) ** 2)

    generator = np.random.default_rng(0)
    age = generator.uniform(18.123, 79.876, 20_000)
    table = pd.DataFrame({"Age": age, "Clicked": generator.random(20_000) < truth(age)})
    model, ages = adclick.train(table, features="Age"), np.array([25, 35, 45, 55, 65])
    assert 'a curve for "Age"' in model.card.notes[0]
    assert chances(model, Age=ages) == pytest.approx(truth(ages), abs=0.04)
    assert len(set(chances(model, Age=[age.max(), 80, 1000]))) == 1
    assert all(float(f"{knot:.3g}") == knot for knot in model.card.parameters.terms[0].knots)
    assert kinds(adclick.train(table, features="Age", plain=True)) == ["line"]
    assert kinds(adclick.train(table[:2000], features="Age", solver="sgd")) == ["line"]


def test_each_device_gets_its_own_ad():
    model = adclick.train(crossed(4000, seed=0), categorical=["device", "ad"])
    assert 'the pair "device" with "ad"' in model.card.notes[0]
    found = chances(model, device=["Mobile", "Mobile", "Desktop", "Desktop"], ad=list("ABAB"))
    assert found == pytest.approx([0.2, 0.03, 0.03, 0.2], abs=0.03)
    # Each fold finds the pair anew: without it, the area would be that of a coin.
    assert model.card.evaluation.cross_validation.roc_auc.mean > 0.65


def test_a_pair_is_found_among_200_ads_and_names_no_rare_level():
    generator = np.random.default_rng(0)
    ad, device, region = (generator.integers(0, n, 60_000) for n in (200, 2, 8))
    clicked = generator.random(60_000) < np.where(ad % 2 == device, 0.12, 0.03)
    table = pd.DataFrame({"Ad": ad.astype(str), "Device": device, "Region": region})
    table.loc[:4, "Ad"] = "seldom"
    model = adclick.train(table.assign(Clicked=clicked), categorical=list(table))
    assert len(model.card.features[0].levels) == 200
    assert "seldom" not in model.card.model_dump_json()
    on_0, on_1 = (chances(model, Ad=range(200), Device=device, Region=0) for device in (0, 1))
    assert np.mean((on_0 > on_1) == (np.arange(200) % 2 == 0)) > 0.95


def test_a_shaped_model_is_served_and_explained_exactly(cli, serve):
    card = cli.train(shaped(), *MIXED_OPTIONS)
    assert {term["kind"] for term in card["parameters"]["terms"]} == {"curve", "levels", "pair"}
    server = serve()
    for age in (None, 5, 44.5, 300):
        visitor = {"age": age, "visits": 2, "device": "phone"}
        answer = server.answer("/explain", visitor)
        assert [answer["probability"]] == pytest.approx(
            pipeline_probabilities("models/v1", [visitor])
        )
        total = answer["base_log_odds"] + sum(answer["contributions"].values())
        assert total == pytest.approx(logit(answer["probability"]))


@pytest.mark.parametrize("rate", [0.0002, 0.3])
def test_gradient_descent_reaches_the_fit_on_counted_impressions(rate):
    generator = np.random.default_rng(0)
    columns = np.c_[generator.integers(0, 2, 500), generator.normal(size=500)]
    shown = np.ceil(generator.lognormal(9, 2, 500))
    clicks = generator.binomial(shown.astype(int), expit(logit(rate) + columns @ [0.3, -0.2]))
    counts = np.c_[clicks, shown - clicks]
    expected = sm.GLM(counts, sm.add_constant(columns), sm.families.Binomial()).fit().params
    fit, losses = descend(columns.repeat(2, 0), np.tile([True, False], 500), counts.ravel(), 0)
    assert np.append(fit.intercept_, fit.coef_) == pytest.approx(expected, abs=1e-3)
    # The epochs themselves make nearly all of the gain.
    assert losses[0] - losses[-2] > 0.95 * (losses[0] - losses[-1])


def test_the_solver_finds_scikit_learns_minimum():
    generator = np.random.default_rng(0)
    columns, weights = generator.normal(size=(300, 4)), generator.integers(1, 9, 300) * 1.0
    clicked = generator.random(300) < expit(columns[:, 0] - 1)
    plain = LogisticRegression(C=0.1, tol=1e-10).fit(columns, clicked, weights)
    design, penalty = np.c_[np.ones(300), columns], np.diag([0, 10, 10, 10, 10.0])
    for form in (np.asarray, csr_array):
        found = minimise(form(design), form(penalty), clicked, weights, np.zeros(5), 1e-12)
        assert found == pytest.approx(np.append(plain.intercept_, plain.coef_), abs=1e-5)


def searched(table, **kinds):
    """A model of all the rows, without the test and the report that `train` would add."""
    specs = choose_features(kinds.get("numbers", []), kinds.get("levels", []))
    recipe = Recipe(specs, training_of(TrainingOptions()))
    features = table.drop(columns="clicked").astype(
        dict.fromkeys(kinds.get("levels", []), "category")
    )
    return learn(Dataset(features, table["clicked"].to_numpy(), np.ones(len(table))), recipe)


@pytest.mark.slow
def test_the_likeliest_of_many_pairs_of_noise_is_not_taken():
    """Screened on the rows that then test it, the luckiest pair would win."""
    taken = []
    for seed in range(4):
        generator = np.random.default_rng(seed)
        noise = pd.DataFrame(generator.choice(list("abc"), (600, 30))).add_prefix("c")
        table = noise.assign(clicked=generator.random(600) < 0.5)
        taken += searched(table, levels=list(noise)).pairs
    assert taken == []


def test_degrees_of_freedom_are_near_those_of_the_exact_inverse():
    generator = np.random.default_rng(0)
    codes = generator.integers(0, [3, 40, 200], (3000, 3))
    parts = []
    for column in codes.T:
        places = np.arange(column.max() + 1)
        penalty = sparse.find(sparse.eye_array(len(places)))
        parts.append(Part(len(places), [Entry(column, 1)], Nonzeros(*penalty)))
    matrix = Matrix(parts, 3000)
    cs = np.array([1, 0.1, 0.1])
    found = degrees_of_freedom(matrix.columns, matrix, np.full(3000, 0.2), cs)

    one_hot = np.column_stack([np.ones(3000), *(pd.get_dummies(column) for column in codes.T)])
    information = 0.2 * one_hot.T @ one_hot
    precisions = np.repeat([0, 1, 10, 10], [1, 3, 40, 200])
    exact = np.linalg.solve(information + np.diag(precisions), information).diagonal()
    # The intercept's one degree may go to a term that could stand in for it.
    assert found == pytest.approx(np.add.reduceat(exact, [1, 4, 44]), rel=0.05, abs=1)


def test_a_sparse_matrix_stores_no_zeros_and_divides_each_penalty_by_its_c():
    codes = np.arange(3000) % 100
    is_filled = codes % 4 > 0
    tied = 2 * np.eye(100) - np.eye(100, k=1) - np.eye(100, k=-1)
    part = Part(100, [Entry(codes, is_filled)], Nonzeros(*sparse.find(tied)))
    matrix = Matrix([part, part], 3000)

    one_hot = np.eye(100)[codes] * is_filled[:, None]
    expected = np.column_stack([np.ones(3000), one_hot, one_hot])
    assert np.array_equal(matrix.columns.toarray(), expected)
    assert matrix.columns.nnz == np.count_nonzero(expected)
    assert np.array_equal(matrix.penalty([2, 0.25]).toarray(), block_diag(0, tied / 2, tied * 4))
    assert np.array_equal(matrix.penalty().toarray(), block_diag(0, tied, tied))


def test_folds_share_a_matrix_until_they_free_it(monkeypatch):
    made = []

    def recorded(parts, rows):
        matrix = Matrix(parts, rows)
        made.append(weakref.ref(matrix))
        return matrix

    monkeypatch.setattr("adclick.training.fitting.design.Matrix", recorded)
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"x": generator.normal(size=200)})
    data = Dataset(table, generator.random(200) < 0.5, np.ones(200))
    (spec,) = choose_features(["x"], [])
    feature = describe_feature(spec, data, accepts_null=False, plain=False)
    folds = Folds(Design([feature], data, "standard"), seed=0)

    folds.loss(folds.in_each(Shape()))
    assert (len(folds.fits), len(made)) == (5, 1)
    folds.free_matrices()
    assert made[0]() is None


def test_a_strong_feature_is_not_flattened_along_with_the_noise():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.integers(0, 40, (4000, 7)).astype(str)).add_prefix("c")
    truth = generator.normal(0, 1.5, 40)
    clicked = generator.random(4000) < expit(truth[table["c0"].astype(int)])
    model = searched(table.assign(clicked=clicked), levels=list(table))
    strong, *noise = (np.std(term.weights[:40]) for term in model.parameters.terms[:7])
    assert strong == pytest.approx(truth.std(), rel=0.15)
    assert np.mean(noise) < 0.1


@pytest.mark.slow
def test_more_pairs_are_taken_while_they_gain(monkeypatch):
    generator = np.random.default_rng(0)
    signs = generator.choice([-1, 1], (6000, 12))
    true_pairs = list(combinations(range(12), 2))[::3]
    log_odds = 0.35 * sum(signs[:, one] * signs[:, other] for one, other in true_pairs)
    table = pd.DataFrame(signs.astype(str)).add_prefix("c")
    names = list(table)
    table["clicked"] = generator.random(6000) < expit(log_odds)

    found = searched(table, levels=names).pairs
    assert {(f"c{one}", f"c{other}") for one, other in true_pairs} <= set(found)
    assert len(found) <= 30
    # In a long table, the memory of the last fit sets the limit.
    monkeypatch.setattr(search, "MOST_PAIR_CELLS", 15 * len(table))
    assert len(searched(table, levels=names).pairs) == 15


def test_a_number_in_a_pair_gets_finer_ranges_where_they_gain():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"hour": generator.random(6000), "ad": generator.choice(["A", "B"], 6000)})
    # The best ad changes in the middle of two of the five usual ranges.
    suits = table["hour"].between(0.3, 0.7) == (table["ad"] == "A")
    table["clicked"] = generator.random(6000) < np.where(suits, 0.6, 0.1)
    model = searched(table, numbers=["hour"], levels=["ad"])
    found, _ = model.scorer.score_columns({"hour": np.array([0.24, 0.36]), "ad": ["A", "A"]})
    assert found == pytest.approx([0.1, 0.6], abs=0.08)


def test_a_curve_through_few_rows_is_smooth():
    turns = []
    for seed in range(4):
        generator = np.random.default_rng(seed)
        age = generator.uniform(20, 70, 400)
        clicked = generator.random(400) < expit(2 - ((age - 45) / 11) ** 2)
        model = searched(pd.DataFrame({"age": age, "clicked": clicked}), numbers=["age"])
        turns.append(np.count_nonzero(np.diff(np.diff(model.parameters.terms[0].heights) > 0)))
    assert np.mean(turns) <= 3
