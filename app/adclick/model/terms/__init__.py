"""What the model adds up. A new kind of term is a file here, and a name in `AnyTerm`."""

from typing import Annotated

from pydantic import Field

from adclick.model.terms.curve import Curve
from adclick.model.terms.levels import Levels
from adclick.model.terms.line import Line
from adclick.model.terms.pair import Pair

__all__ = ["AnyTerm", "Curve", "Levels", "Line", "Pair"]

AnyTerm = Annotated[Line | Curve | Levels | Pair, Field(discriminator="kind")]
