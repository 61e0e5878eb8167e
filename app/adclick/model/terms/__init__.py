"""What the model adds up. A new kind of term is a file here, and a name in `AnyTerm`."""

from typing import Annotated

from pydantic import Field

from adclick.model.terms.levels import Levels
from adclick.model.terms.line import Line

__all__ = ["AnyTerm", "Levels", "Line"]

AnyTerm = Annotated[Line | Levels, Field(discriminator="kind")]
