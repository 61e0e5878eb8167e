"""Plays generated visitors against `adclick serve --record`, so that there is feedback to learn.

The service's model must take the features `device` and `ad`.
"""

import json
import os
import random
from typing import Any
from urllib.request import Request, urlopen

SERVICE = f"http://127.0.0.1:{os.environ.get('ADCLICK_PORT', '8000')}"
CANDIDATES = [{"ad": "A"}, {"ad": "B"}]


def post(path: str, body: object) -> Any:
    headers = {"Content-Type": "application/json"}
    with urlopen(Request(SERVICE + path, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


if __name__ == "__main__":
    feedback = []
    for _ in range(500):
        device = random.choice(["Mobile", "Desktop"])
        answer = post("/rank", {"visitor": {"device": device}, "candidates": CANDIDATES})
        ad = CANDIDATES[answer["chosen"]]["ad"]
        chance = 0.25 if (device == "Mobile") == (ad == "A") else 0.05
        if answer["id"] is not None:
            feedback.append({"id": answer["id"], "clicked": random.random() < chance})
    print(f"Sent feedback on {post('/feedback', feedback)['stored']} generated visitors.")
