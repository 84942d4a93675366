"""The pydantic type of an entry under `emissions`: any registered family, selected by `type`."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from streamhmm.hmm.emissions.base import Emission
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS, load_family

if TYPE_CHECKING:
    AnyEmission = Emission
else:
    _FAMILY_UNION = reduce(operator.or_, map(load_family, FAMILY_CLASS_PATHS))
    AnyEmission = Annotated[_FAMILY_UNION, Field(discriminator="type")]
