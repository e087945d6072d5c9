"""The combiners that a saved model can name."""

from foldloom.ensemble.blend import Blend
from foldloom.ensemble.calibration import (
    IsotonicCalibrator,
    LinearCalibrator,
    SigmoidCalibrator,
    TemperatureCalibrator,
)
from foldloom.ensemble.combiner import Combiner
from foldloom.ensemble.corrections import StepCorrection

_COMBINER_CLASSES: tuple[type[Combiner], ...] = (
    Blend,
    IsotonicCalibrator,
    LinearCalibrator,
    SigmoidCalibrator,
    StepCorrection,
    TemperatureCalibrator,
)
COMBINERS = {combiner.name: combiner for combiner in _COMBINER_CLASSES}
