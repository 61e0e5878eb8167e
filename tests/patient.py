"""The `adclick` command, with a service that waits for its database as long as a test does.

The real one gives up after 0.4 s, and answers with no id. A busy machine can take longer than that
over one flush to disk, which would fail any test that goes on to use the id.
"""

from adclick.api import recorder
from adclick.cli.main import main

SECONDS = 25

# Each worker imports this file anew, so these hold there too.
recorder.PREDICTION_WAIT = SECONDS
recorder.FEEDBACK_WAIT = SECONDS
recorder.FIGURES_WAIT = SECONDS

if __name__ == "__main__":
    main()
