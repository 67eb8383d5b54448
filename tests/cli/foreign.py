"""A user's parts as they are usually written. Each is made once for each Lightning."""

from contextlib import suppress
from importlib import import_module

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def batches(count, seed, shift=0.0):
    x = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return DataLoader(TensorDataset(x + shift, (x[:, 0] > 0).long()), batch_size=16)


def define(package, suffix):
    lightning = import_module(package)

    class Bare(lightning.LightningModule):
        """It has no optimiser, saves no settings, and makes its layer late."""

        def __init__(self, in_channels: int, width: int = 2):
            super().__init__()
            self.sizes = in_channels, width

        def setup(self, stage):
            if not hasattr(self, "layer"):
                self.layer = nn.Linear(*self.sizes)

        def training_step(self, batch, batch_idx):
            return nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

        def validation_step(self, batch, batch_idx):
            self.log("val/loss", self.training_step(batch, batch_idx))

        def test_step(self, batch, batch_idx):
            self.log("acc", (self.layer(batch[0]).argmax(1) == batch[1]).float().mean())

        def predict_step(self, batch, batch_idx):
            return self.layer(batch[0])

    class Usual(Bare):
        def __init__(self, in_channels: int = 4, lr: float = 0.05):
            super().__init__(in_channels)
            self.save_hyperparameters()
            self.seen = 0

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.hparams.lr)

        def configure_callbacks(self):
            return lightning.callbacks.EarlyStopping("val/loss", patience=50)

        def on_train_epoch_end(self):
            super().on_train_epoch_end()
            self.seen += 1

        def on_save_checkpoint(self, checkpoint):
            checkpoint["seen"] = self.seen

        def on_load_checkpoint(self, checkpoint):
            self.seen = checkpoint["seen"]

        def predict(self, x):
            raise AssertionError("this is not for the commands")

    class Alone(Usual):
        """It has its own loaders, and does not validate."""

        def train_dataloader(self):
            combined = import_module(f"{package}.utilities").CombinedLoader
            return combined({"only": batches(64, 0)})

        def predict_dataloader(self):
            return batches(20, 3)

        def training_step(self, batch, batch_idx):
            return super().training_step(batch["only"], batch_idx)

        validation_step = configure_callbacks = None

    class Rows(lightning.LightningDataModule):
        """It learns a shift as training starts, and keeps that in checkpoints."""

        num_features, shift = 4, 0.0

        def setup(self, stage):
            self.shift = 0.25 if stage == "fit" else self.shift

        def state_dict(self):
            return {"shift": self.shift}

        def load_state_dict(self, state):
            self.shift = state["shift"]

        def train_dataloader(self):
            return batches(64, 0, self.shift)

        def val_dataloader(self):
            return batches(32, 1, self.shift)

        def test_dataloader(self):
            return batches(32, 2, self.shift)

        def predict_dataloader(self):
            return batches(20, 3, self.shift)

    class Impatient(lightning.callbacks.EarlyStopping):
        def __init__(self, monitor: str):
            super().__init__(monitor, min_delta=9.0, patience=2)

    class Log(lightning.loggers.CSVLogger):
        def __init__(self):
            super().__init__("logs", name="", version="")

    for kind in (Bare, Usual, Alone, Rows, Impatient, Log):
        kind.__name__ = kind.__qualname__ = kind.__name__ + suffix
        globals()[kind.__name__] = kind


define("pytorch_lightning", "Old")
with suppress(ImportError):  # one test hides it
    define("lightning.pytorch", "New")
