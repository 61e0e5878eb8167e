"""The docs page's example requests, and the answers to them."""

from typing import Any

import orjson

from adclick.api.live import LiveVersion
from adclick.api.routes import inference, status
from adclick.model.inputs import Categorical
from adclick.registry.card import Card
from adclick.settings import Settings

_ID = "the id of a recorded prediction"
_LONGEST_CARD = 20_000
# Neither passes the checks, so neither can be recorded as a visitor.
_PLACEHOLDERS = {
    "numeric": "replace this with a number",
    "categorical": {"replace this with": "a level from GET /model"},
}


def example_requests(version: LiveVersion, settings: Settings) -> dict[str, dict[str, Any]]:
    """Returns bodies by endpoint, and then by title."""
    visitor, features = version.schemas.example, version.model.features
    if settings.api_key and settings.record:
        visitor = {feature.name: _PLACEHOLDERS[feature.kind] for feature in features}
    categories = [f for f in features if isinstance(f, Categorical) and (f.levels or f.untrained)]
    ad = next((f for f in categories if f.name.split("_")[0] == "ad"), (categories or features)[-1])
    levels = ad.levels[:2] if isinstance(ad, Categorical) and not settings.api_key else []
    ranking = {
        "visitor": {name: value for name, value in visitor.items() if name != ad.name},
        "candidates": [{ad.name: level} for level in levels or [visitor[ad.name]]],
    }
    one = {"A visitor": visitor, "With a threshold of your own": {**visitor, "threshold": 0.7}}
    columns = {name: [value] for name, value in visitor.items()}
    tensors = [
        _tensor(f.name, "FP64" if f.kind == "numeric" else "BYTES", visitor[f.name])
        for f in features
    ]
    outcome = {"id": _ID, "clicked": True}
    return {
        "predict": one,
        "explain": one,
        "predict_batch": {"Instances": {"instances": [visitor]}, "Columns": {"columns": columns}},
        "rank": {"Candidates": ranking},
        "feedback": {"One": outcome, "Many": [outcome]},
        "infer": {"A tensor for each feature": {"inputs": tensors}},
    }


def example_answers(version: LiveVersion, settings: Settings) -> dict[str, Any]:
    """Returns an answer by endpoint. With a key the model is private, so its figures are not in."""
    card, scorer, visitor = version.model, version.scorer, version.schemas.example
    chance, threshold, chances, outside = 0.5, 0.5, [0.5], list[str]()
    explained = {"base_log_odds": 0.0, "contributions": dict.fromkeys(visitor, 0.0)}
    if not settings.api_key:
        (chance, outside), threshold = scorer.score_row(visitor), version.threshold
        ads = example_requests(version, settings)["rank"]["Candidates"]["candidates"]
        chances = [scorer.score_row(visitor | ad)[0] for ad in ads]
        explained = version.explained(visitor) if isinstance(card, Card) else explained
    click, order = int(chance >= threshold), sorted(range(len(chances)), key=lambda n: -chances[n])
    named = {"model_version": card.version}
    counted = {**named, "out_of_range": dict.fromkeys(outside, 1)}
    one: dict[str, Any] = {"probability": chance, "prediction": click, "threshold": threshold}
    one |= {**named, "out_of_range": outside}
    batch = {"probabilities": [chance], "predictions": [click], "threshold": threshold, **counted}
    ranking = {"chosen": order[0], "order": order, "probabilities": chances, "propensity": 1.0}
    outputs = [_tensor("probability", "FP64", chance), _tensor("prediction", "INT64", click)]
    parameters = {"threshold": threshold, "out_of_range": " ".join(outside)}
    answers: dict[str, Any] = {
        "predict": one,
        "explain": one | explained,
        "predict_batch": batch,
        "rank": ranking | counted,
        "infer": {"model_name": "adclick", **named, "parameters": parameters, "outputs": outputs},
        "feedback": {"stored": 1, "unknown": []},
        "health": {"status": "ok", **named},
        "server_metadata": inference.SERVER,
        "server_live": inference.SERVER_READY,
        "server_ready": inference.SERVER_READY,
        "model_ready": inference.MODEL_READY,
        "model_metadata": inference.metadata_of(version, settings.record),
    }
    if settings.record:
        answers["predict"] |= {"show": click, "id": _ID}
        answers["predict_batch"] |= {"shows": [click], "ids": [_ID]}
        answers["rank"] |= {"id": _ID}
        outputs += [_tensor("show", "INT64", click), _tensor("id", "BYTES", _ID)]
    if not settings.api_key:
        usage = {"predictions": 0, "unrecorded": 0, "requests": {}, "out_of_range": {}}
        evaluation = card.evaluation.model_dump(mode="json") if isinstance(card, Card) else None
        answers["metrics"] = {**named, "evaluation": evaluation, "service": usage, "trial": None}
        answers["metrics"] |= dict.fromkeys(sorted(status.OF_RECORDING) if settings.record else ())
        if len(version.shown_card) < _LONGEST_CARD:
            answers["model"] = orjson.loads(version.shown_card)
    return answers


def _tensor(name: str, datatype: str, cell: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [1], "data": [cell]}
