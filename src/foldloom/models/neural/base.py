"""The `Model` methods of the networks. Only training imports torch."""

from typing import Any

from foldloom.dataset.matrix import Matrix
from foldloom.models.base import Examples, Fitting
from foldloom.models.neural.architecture import NetworkArchitecture
from foldloom.models.preprocessing.numeric_encoder import NumericEncoder
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.spec.search import ParameterRange, make_choice_range, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_WEIGHT_KEY_PREFIX = "weight "


class Network(NetworkArchitecture):
    """The base class of networks. Subclasses implement `initialize_weights` and `forward`."""

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "layers": make_choice_range([64], [128, 64], [256, 128], [128, 128, 64]),
            "learning_rate": make_numeric_range(0.001, 0.02, log=True),
            "weight_decay": make_numeric_range(0.003, 1.0, log=True),
            "dropout": make_numeric_range(0.0, 0.5),
        }

    def needs_rounds(self) -> bool:
        return self.epochs is None

    def find_rounds(self, train: Examples, validation_set: Examples, fitting: Fitting) -> int:
        from foldloom.models.neural.training import NetworkTrainer

        self.check_device_available()
        scaler = TargetScaler.from_labels(train.labels, fitting.loss)
        trainer = NetworkTrainer(
            self, NumericEncoder.fit(train.features), train.scale_labels(scaler), fitting
        )
        return trainer.find_best_epoch(validation_set.scale_labels(scaler))

    def fit(self, train: Examples, fitting: Fitting) -> State:
        from foldloom.models.neural.training import NetworkTrainer

        self.check_device_available()
        epochs = self.epochs or self.ensure_rounds(train, fitting).rounds
        assert epochs is not None
        encoder = NumericEncoder.fit(train.features)
        scaler = TargetScaler.from_labels(train.labels, fitting.loss)
        trainer = NetworkTrainer(self, encoder, train.scale_labels(scaler), fitting)
        for _ in range(epochs):
            trainer.run_epoch()
        weights = {
            _WEIGHT_KEY_PREFIX + name: value for name, value in trainer.export_weights().items()
        }
        return {**weights, **encoder.to_state(), "scale": scaler.to_json(), "loss": fitting.loss}

    def predict(self, features: Matrix, restored: Any) -> Array:
        weights = {
            name.removeprefix(_WEIGHT_KEY_PREFIX): value
            for name, value in restored.items()
            if name.startswith(_WEIGHT_KEY_PREFIX)
        }
        inputs, embedding_indices = NumericEncoder.from_state(restored).transform(features)
        outputs = self.predict_outputs(
            weights, inputs, embedding_indices, restored.get("loss", "squared")
        )
        return TargetScaler.from_json(restored["scale"]).inverse_transform(outputs)
