"""`adclick declare`: a version whose features are named, and not learned from a table."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime

from adclick.errors import AdclickError, ModelError, command, option
from adclick.model.inputs import Categorical, Feature, FeatureSpec, Numeric, Target
from adclick.model.scorer import Parameters
from adclick.model.terms import AnyTerm, Levels, Line
from adclick.registry.card import BLANK_LOG_ODDS, CARD, FORMAT, Card, Definition
from adclick.registry.folder import ModelFolder
from adclick.registry.version import HOLDOUT, PIPELINE, REPORT, Version


def declare(folder: ModelFolder, specs: Sequence[FeatureSpec]) -> Definition:
    """Saves and promotes a version: blank, or the current one with these features optional."""
    if not specs:
        raise AdclickError(
            f"Name at least one feature, with {option('features')} or {option('categorical')}."
        )
    with folder.locked():
        trial = folder.trial()
        if trial:
            raise ModelError(
                f"{trial.version} is on trial. End that with {command('promote')} or "
                f"{command('rollback')} first."
            )
        name = folder.next_version()
        files: dict[str, bytes] = {}
        if not folder.versions():
            model = blank(specs, name)
        else:
            current = folder.load()
            model = _with_optional(current.model, specs, name)
            if isinstance(model, Card):
                model, files = _with_record_carried_over(model, current)
        folder.add(name, files | {CARD: model.model_dump_json(indent=2).encode() + b"\n"})
        folder.promote(name)
        return model.replacing(namespace=folder.namespace())


def blank(specs: Sequence[FeatureSpec], version: str) -> Definition:
    """Returns a model that takes these features, and knows nothing of them."""
    features = list(map(_untrained, specs))
    return Definition(
        version=version,
        created_at=datetime.now(UTC),
        features=features,
        target=Target(),
        parameters=Parameters(intercept=BLANK_LOG_ODDS, terms=list(map(_no_effect, features))),
        threshold=0.5,
    )


def _with_optional(old: Definition, specs: Sequence[FeatureSpec], version: str) -> Definition:
    """Returns the model with these features optional. It answers all old requests as before."""
    features = {feature.name: feature for feature in old.features}
    terms = list(old.parameters.terms)
    for spec in specs:
        feature = features.get(spec.name) or _untrained(spec)
        if feature.kind != spec.kind:
            raise AdclickError(
                f"In {old.version}, {spec.name} is {feature.kind}, and its callers count on that. "
                "Declare it as that kind, or give the new feature another name."
            )
        if spec.name not in features:
            terms.append(_no_effect(feature))
        optional = {"optional": True, "accepts_null": True}
        features[spec.name] = type(feature)(**feature.model_dump() | optional)
    for place, term in enumerate(terms):
        if isinstance(term, Line) and features[term.inputs[0]].accepts_null:
            terms[place] = term.taking_empty_cells()
    return old.replacing(
        format=FORMAT,
        version=version,
        features=list(features.values()),
        parameters=Parameters(intercept=old.parameters.intercept, terms=terms),
        inherited_key=old.lineage,
        created_at=datetime.now(UTC),
    )


def _with_record_carried_over(card: Card, current: Version) -> tuple[Card, dict[str, bytes]]:
    """Returns the new version's card and files. The old test holds, since no answer changes."""
    from adclick.training.pipeline import pipeline_file  # A blank version needs no scikit-learn.

    old = current.card
    no_effect = {feature.name: 0.0 for feature in card.features}
    pipeline = pipeline_file(card.features, card.parameters, card.training.solver)
    files = {PIPELINE: pipeline}
    for name in (HOLDOUT, REPORT):
        content = current.read(name)
        if content:
            files[name] = content
    new = card.replacing(
        training=old.training.replacing(learned_until=old.known_until),
        average_parts=no_effect | old.average_parts,
        notes=[*old.notes, f"{card.version} is {old.version}, with features declared optional."],
        checksums=old.checksums | {PIPELINE: hashlib.sha256(pipeline).hexdigest()},
    )
    return new, files


def _untrained(spec: FeatureSpec) -> Feature:
    common = {**dict(spec), "accepts_null": True, "untrained": True}
    if spec.kind == "categorical":
        return Categorical(**common, levels=[])
    return Numeric(**common, minimum=0, median=0, maximum=0)


def _no_effect(feature: Feature) -> AnyTerm:
    if isinstance(feature, Categorical):
        return Levels(inputs=(feature.name,), pools_empty=True, weights=[0, 0], precisions=[0])
    return Line(
        inputs=(feature.name,), scaler="standard", center=0, scale=1, fill=0, precisions=[0, 0]
    )
