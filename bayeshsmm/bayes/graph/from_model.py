"""One of the library's models, with its data, as the process behind a PyMC variable."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant

from bayeshsmm import engine
from bayeshsmm.basics import Array
from bayeshsmm.bayes.graph.chain import Drawn, SymbolicChain
from bayeshsmm.bayes.graph.tensors import TENSORS, Tensor, Wrap, floats
from bayeshsmm.bayes.results.observations import as_numbers, squeezed
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample, bind
from bayeshsmm.models.emissions import Points
from bayeshsmm.models.lags import with_lags
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.simulation import resample


@dataclass(frozen=True, eq=False)
class ModelProcess:
    """The data are arranged in NumPy, so that repeated values and observed stays are counted.

    The variable's inputs are the model's parameters, in order.
    """

    model: Model
    sample: DataSample  #: in the form that `as_numbers` gives
    wrap: Wrap
    tolerance: float
    #: States with the same number have the same priors.
    classes: tuple[int, ...] = ()

    @property
    def observed(self) -> Array:
        return squeezed(structure_of(self.model), self.sample.sequences.values)

    def _sample_for(self, value: Tensor) -> DataSample:
        if not isinstance(value, Constant) or value.data.shape != self.observed.shape:
            raise NotImplementedError(
                "A model from build_model is tied to the shape of its data. Call build_model with "
                "the new data, or write the model with bh.HiddenSemiMarkov and pm.Data."
            )
        sequences = self.sample.sequences
        values = value.data.reshape(sequences.values.shape)
        sequences = dataclasses.replace(sequences, values=values)
        return with_lags(
            structure_of(self.model), dataclasses.replace(self.sample, sequences=sequences)
        )

    def logp(self, value: Tensor, inputs: list[Tensor]) -> Tensor:
        structure, wrap = structure_of(self.model), self.wrap
        binding = bind(structure, self._sample_for(value))
        params = dict(zip(structure.parameters, inputs, strict=True))
        matrices = {name: wrap(matrix) for name, matrix in binding.matrices.items()}
        values = structure.expand(
            TENSORS, params, matrices, [*structure.natural, *structure.inputs]
        )
        varying = structure.varying_stays
        groups = matrices[varying[0]].shape[0] if varying else 1
        many = any(len(binding.matrices[name]) > engine.FEW_GROUPS for name in varying)
        law = structure.stays.law(TENSORS, values, groups, varying, many)
        longest, counts = wrap(float(binding.longest)), list(map(wrap, binding.stay_counts or ()))
        limits = engine.Limits(
            longest, wrap(float(len(self.observed))), self.tolerance, longest if counts else 1
        )
        arrays = {k: wrap(x) for k, x in binding.layout._asdict().items() if k != "start"}
        chain = SymbolicChain.new(law, values, binding.layout._replace(**arrays), limits, counts)
        table = floats([[0.0]] if binding.stay_counts is not None else 0.0)
        if structure.emissions:
            points = [
                Points(wrap(x), seen if seen is None else wrap(seen)) for x, seen in binding.points
            ]
            table = structure.emissions.log_table(TENSORS, values, points)
        if binding.allowed is not None:
            table = table + wrap(binding.allowed.T).T
        return chain.loglik(table)

    def draw(self, seed: Tensor, inputs: list[Tensor]) -> Tensor:
        return Drawn(self._drawn, pt.TensorType("float64", self.observed.shape))(seed, *inputs)

    def _drawn(self, rng: np.random.Generator, *values: Array) -> Array:
        structure = structure_of(self.model)
        params = dict(zip(structure.parameters, values, strict=True))
        drawn = resample(structure, params, self.sample, rng)[0]
        return squeezed(structure, as_numbers(structure, drawn).sequences.values)
