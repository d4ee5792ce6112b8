"""One of the library's models, with its data, as the process behind a PyMC variable."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant

from bayeshsmm.bayes.chain import Drawn, SymbolicChain, law_of, single_steps
from bayeshsmm.bayes.grid import LEAST
from bayeshsmm.bayes.observations import as_numbers, squeezed
from bayeshsmm.bayes.tensors import TENSORS, Wrap, floats
from bayeshsmm.families.namespace import Array
from bayeshsmm.models import Model
from bayeshsmm.models.binding import Sample, bind
from bayeshsmm.models.emissions import Points


@dataclass(frozen=True, eq=False)
class BoundProcess:
    """The data are arranged in NumPy, so that repeated values and observed stays are tallied.

    The variable's inputs are the model's parameters, in order.
    """

    model: Model
    sample: Sample  #: in the form that `as_numbers` gives
    wrap: Wrap
    tolerance: float

    @property
    def observed(self) -> Array:
        return squeezed(self.model.structure, self.sample.sequences.values)

    def _sample_for(self, value: Array) -> Sample:
        if not isinstance(value, Constant) or value.data.shape != self.observed.shape:
            raise NotImplementedError(
                "A model from build_model is tied to the shape of its data. Call build_model with "
                "the new data, or write the model with bh.HiddenSemiMarkov and pm.Data."
            )
        sequences = self.sample.sequences
        values = value.data.reshape(sequences.values.shape)
        return dataclasses.replace(
            self.sample, sequences=dataclasses.replace(sequences, values=values)
        )

    def logp(self, value: Array, inputs: list[Array]) -> Array:
        structure, wrap = self.model.structure, self.wrap
        binding = bind(structure, self._sample_for(value))
        params = dict(zip(structure.parameters, inputs, strict=True))
        matrices = {name: wrap(matrix) for name, matrix in binding.matrices.items()}
        values = structure.expand(TENSORS, params, matrices, structure.natural)
        varying = list(structure.designs_of(emissions=False))
        groups = matrices[varying[0]].shape[0] if varying else 1
        law = single_steps(groups, len(structure.states) ** structure.order)
        if structure.stays:
            law = law_of(structure.stays, values, groups)
        least = 1 if binding.tally is None else binding.longest
        limits = wrap(np.array([binding.longest, len(self.observed), least, self.tolerance], float))
        if law.graph is not None and structure.stays.ends(values):  # type: ignore[union-attr]
            limits = pt.maximum(limits, law.at_least * (np.arange(4) == LEAST))
        layout = binding.layout
        chain = SymbolicChain.new(
            law,
            values["transition"],
            values.get("initial"),
            layout._replace(**{k: wrap(x) for k, x in layout._asdict().items() if k != "start"}),
            limits,
            groups,
            list(map(wrap, binding.tally or ())),
        )
        table = floats([[0.0]] if binding.tally is not None else 0.0)
        if structure.emissions:
            points = [
                Points(wrap(x), seen if seen is None else wrap(seen)) for x, seen in binding.points
            ]
            table = structure.emissions.log_table(TENSORS, values, points)
        if binding.allowed is not None:
            table = table + wrap(binding.allowed.T).T
        return chain.loglik(table)

    def draw(self, seed: Array, inputs: list[Array]) -> Array:
        return Drawn(self._drawn, pt.TensorType("float64", self.observed.shape))(seed, *inputs)

    def _drawn(self, rng: np.random.Generator, *values: Array) -> Array:
        structure = self.model.structure
        model = self.model.holding(dict(zip(structure.parameters, values, strict=True)))
        return squeezed(
            structure, as_numbers(structure, model.resample(self.sample, rng)).sequences.values
        )
