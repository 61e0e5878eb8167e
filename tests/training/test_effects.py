import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.support import mixed

OPTIONS = "--feature=Age", "--categorical=Device", "--test-size=0"
TABLE = mixed().dropna().query("Device not in ('watch', 'fridge')")
FORMULA = "Clicked ~ Age + C(Device, Treatment('desktop'))"


def effects(cli, table, *options):
    card = cli.train(table, *OPTIONS, "--baseline=device=desktop", *options)
    return {effect["term"]: effect for effect in card["effects"]}


def test_effects_are_statsmodels_in_the_users_units(cli):
    fit, found = smf.logit(FORMULA, TABLE).fit(disp=False), effects(cli, TABLE)
    terms = {"age": "Age", "device=phone": "C(Device, Treatment('desktop'))[T.phone]"}
    for ours, theirs in terms.items():
        ratios = np.exp([fit.params[theirs], *fit.conf_int().loc[theirs]])
        keys = "coefficient", "std_error", "p_value", "odds_ratio", "ci_low", "ci_high"
        assert [found[ours][key] for key in keys] == pytest.approx(
            [fit.params[theirs], fit.bse[theirs], fit.pvalues[theirs], *ratios], rel=1e-5
        )


@pytest.mark.slow
def test_a_very_wide_table_gets_a_note_in_place_of_effects(cli):
    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 501))).add_prefix("x")
    table = numbers.assign(Clicked=np.arange(60) % 2, day=range(60))
    card = cli.train(table, "--plain", "--time-column=day")
    assert card["effects"] == []
    assert "Effects are not estimated for over 500 features." in card["notes"]


def test_a_falling_effect_is_turned_around(cli):
    factor = np.exp(10 * smf.logit(FORMULA, TABLE).fit(disp=False).params["Age"])
    sentence = effects(cli, TABLE.assign(Age=100 - TABLE["Age"]))["age"]["sentence"]
    assert sentence == f"Each 10 less Age multiplies the odds of a click by {factor:.1f}."


def test_terms_that_cannot_be_estimated_leave_the_others_standing(cli):
    table = TABLE.assign(
        Clicked=TABLE["Clicked"].where(TABLE["Device"] != "3", 0), Twice=TABLE["Visits"] * 2
    )
    found = effects(cli, table, "--feature=Visits", "--feature=Twice")
    for term in ("device=3", "visits", "twice"):
        assert found[term]["coefficient"] is None
        assert found[term]["note"].startswith("Not estimated")
    fit = smf.logit(f"{FORMULA} + Visits", table.query("Device != '3'")).fit(disp=False)
    assert found["age"]["coefficient"] == pytest.approx(fit.params["Age"], rel=1e-5)


def test_rows_of_one_visitor_count_as_one(cli):
    table = TABLE.assign(Visitor=np.arange(len(TABLE)) // 3)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": table["Visitor"]}}
    fit = smf.logit(FORMULA, table).fit(disp=False, **robust)
    assert effects(cli, table)["age"]["std_error"] == pytest.approx(fit.bse["Age"], rel=1e-5)


@pytest.mark.parametrize("grouped", [False, True])
def test_rows_of_counts_have_statsmodels_errors(cli, grouped):
    table = TABLE[:60].assign(Shown=500, Team=np.arange(60) // 4)
    table["Clicked"] = np.random.default_rng(0).integers(5, 50, 60)
    table["Others"] = table["Shown"] - table["Clicked"]
    model = smf.glm(FORMULA.replace("~", "+ Others ~"), table, family=sm.families.Binomial())
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": table["Team"]}}
    fit = model.fit(**clustered) if grouped else model.fit(cov_type="HC0")
    found = effects(cli, table, "--impressions=Shown", *["--group=Team"] * grouped)
    assert found["age"]["std_error"] == pytest.approx(fit.bse["Age"], rel=1e-5)


def test_sentences_name_the_column_and_terms_the_input(cli):
    table = TABLE.rename(columns={"Device": "Kind = of device"})
    card = cli.train(table, "--feature=years=Age", "--categorical=kind=Kind = of device")
    found = {effect["term"]: effect["sentence"] for effect in card["effects"]}
    assert found.pop("years").startswith("Each 10 more Age multiplies")
    assert len(found) == 2
    for term, sentence in found.items():
        assert term.startswith("kind=")
        assert sentence.startswith("For Kind = of device, ")
