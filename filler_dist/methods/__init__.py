"""The imputation methods: NumPy and torch only, behind the interface in `base`."""

from filler_dist.methods.base import Method
from filler_dist.methods.filler import Filler
from filler_dist.methods.guided import Guided
from filler_dist.methods.linear import Linear
from filler_dist.methods.mean import Mean

MEAN = Mean()  # what every fit starts from, and what stands in where nothing can be learned
METHODS: dict[str, Method] = {x.name: x for x in (Guided(), Filler(), Linear(), MEAN)}
