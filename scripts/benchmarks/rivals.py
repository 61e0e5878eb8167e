"""The two plain apps that the serving benchmark compares with, as uvicorn factories."""

from typing import Any


def constant() -> Any:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"{}"})

    headers = [(b"content-length", b"2"), (b"content-type", b"application/json")]
    return app


def dataframe() -> Any:
    import joblib
    import pandas as pd
    from fastapi import FastAPI

    app, pipeline = FastAPI(), joblib.load("narrow/pipeline.joblib")

    @app.post("/predict")
    async def predict(visitor: dict[str, float]) -> dict[str, float]:
        return {"probability": pipeline.predict_proba(pd.DataFrame([visitor]))[0, 1]}

    @app.post("/predict/batch")
    async def predict_batch(batch: dict[str, dict[str, list[float]]]) -> dict[str, list[float]]:
        probabilities = pipeline.predict_proba(pd.DataFrame(batch["columns"]))[:, 1]
        return {"probabilities": probabilities.tolist()}

    return app
