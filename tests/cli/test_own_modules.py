"""Modules as users write them, with their own metrics, state, schedules and predictions."""

import json
import math
import random
import sys
from collections import Counter, OrderedDict
from pathlib import Path
from typing import NamedTuple

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, EarlyStopping
from torch import nn
from torch_geometric.nn import GCNConv, SGConv

from dfnets.cli import main
from dfnets.data import Arrays
from dfnets.predict import Predictor
from dfnets.training import NodePredictor, read_checkpoint
from dfnets.training._batches import table_of_loaders
from dfnets.training._checkpoints import SafeCheckpointIO
from dfnets.training._monitor import is_validation, mode_by_name
from tests.cli.foreign import batches

RUN = ["--config=run/config.yaml", "--ckpt_path=run/best.ckpt"]
CURVE = [2.0, 1.0, 4.0, 3.0]  # the lowest is in epoch 2, and the highest in epoch 3


def config(model, **arguments):
    return json.dumps({"model": {"class_path": f"{__name__}.{model}", "init_args": arguments}})


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def loss(self, batch):
        return nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def predict_step(self, batch):
        return self.layer(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.layer.parameters(), 0.05)

    def train_dataloader(self):
        return batches(32, 0)

    def val_dataloader(self):
        return batches(16, 1)

    test_dataloader = predict_dataloader = val_dataloader


class Named(Module):
    metric_mode = "not a method"

    def __init__(self, metric: str, stops: str | None = None):
        super().__init__()
        self.metric, self.stops = metric, stops

    def validation_step(self, batch):
        self.log_dict({self.metric: CURVE[self.current_epoch], "epoch": self.current_epoch * 1.0})

    def configure_callbacks(self):
        return [EarlyStopping(self.metric, mode=self.stops)] if self.stops else []


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("min", "val_loss_total val/Loss Loss/Val eval_loss dev_nll val_MAE val_loss_dice val_ppl"),
        ("min", "val_MeanSquaredError valloss val_rmse/dataloader_idx_1 val_calibration_error"),
        ("max", "val_acc1 val_MulticlassF1Score val_mIoU val_hits@10 val_pr_auc val_r2 val_mAP"),
        (None, "val_metric val_brier_score val_gap"),
    ],
)
def test_a_name_tells_which_way_is_better(mode, names):
    for name in names.split():
        assert is_validation(name)
        assert mode_by_name(name) == mode, name


@pytest.mark.parametrize(
    ("arguments", "options", "best"),
    [
        ({"metric": "val_loss_total"}, [], 2),
        ({"metric": "val_gap"}, [], None),
        ({"metric": "val_gap", "stops": "min"}, [], 2),
        ({"metric": "val_negated_loss", "stops": "max"}, [], 3),
        ({"metric": "val_gap"}, ["--monitor=val_gap", "--monitor_mode=max"], 3),
        ({"metric": "val_acc"}, ["--monitor=val_acc", "--monitor_mode=min"], 2),
    ],
)
def test_the_best_epoch_is_never_picked_by_a_guess(arguments, options, best, fit):
    metrics = fit("run", *options, config=config("Named", **arguments), epochs=4)
    assert (metrics["epochs"], metrics["best_epoch"]) == (4, best)


class Unvalidated(Module):
    validation_step = None


class Diverging(Unvalidated):
    def training_step(self, batch):
        return self.loss(batch) * math.nan


class Untestable(Module):
    def test_step(self, batch):
        self.layer(batch[0][:, :2])


OVER_OURS = {"class_path": "ModelCheckpoint", "init_args": {"dirpath": "run", "filename": "best"}}


@pytest.mark.filterwarnings("ignore:You passed in a `val_dataloader`")
@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (config("Named", metric="val_gap"), ["--monitor=val_gap"], "set --monitor_mode"),
        (config("Named", metric="val_gap"), ["--patience=2"], "need a validation metric"),
        (config("Unvalidated"), ["--monitor=val_loss"], "need a validation metric"),
        (config("Module"), ["--monitor_mode=max"], "needs its metric"),
        (config("Module"), [f"--trainer.callbacks={json.dumps([OVER_OURS])}"], "write over"),
        (config("Diverging"), [], "layer.weight became NaN"),
        (config("Untestable"), [], "run: dfnets test --config run"),
    ],
)
def test_a_run_that_cannot_do_what_was_asked_says_so(text, options, said, refused):
    limits = "--trainer.max_epochs=2", "--trainer.default_root_dir=run"
    assert said in refused("fit", "--config", text, *limits, *options)
    assert not Path("run/metrics.json").exists()


class Scheduled(Module):
    """It draws from numpy and Python, and its rate is a numpy value that a plateau halves."""

    def training_step(self, batch):
        return self.loss(batch) * (np.random.rand() + random.random())

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), np.cos(1))
        halving = {"patience": 0, "threshold": 0.9, "factor": 0.5}
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, **halving)
        return [optimizer], [{"scheduler": plateau, "monitor": "val_loss"}]


class Annealed(Module):
    def __init__(self, scale: float = 1.0):
        super().__init__()
        self.save_hyperparameters()
        self.unused = nn.LazyLinear(3)

    def loss(self, batch):
        return super().loss(batch) * self.hparams.scale

    def on_train_epoch_start(self):
        self.hparams.scale *= 0.5


@pytest.mark.filterwarnings("error:.*will not open")
@pytest.mark.parametrize("model", ["Scheduled", "Annealed"])
def test_a_resumed_run_equals_an_unbroken_one(model, fit, capsys):
    whole = fit("whole", config=config(model), epochs=5)
    fit("run", config=config(model), epochs=2)
    for epochs in (3, 5, 5):
        fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml", epochs=epochs)
        assert "by val_loss" in capsys.readouterr().out
    assert Path("run/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    assert main(["validate", *RUN]) == 0
    assert f"loss {whole['val_loss']:.4g}\n" in capsys.readouterr().out


def test_a_run_that_stopped_early_stays_stopped(fit):
    stopping = {"monitor": "val_loss", "patience": 1}
    callbacks = json.dumps([{"class_path": "EarlyStopping", "init_args": stopping}])
    text = config("Named", metric="val_loss")
    assert fit("run", f"--trainer.callbacks={callbacks}", config=text)["epochs"] == 3
    assert fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml")["epochs"] == 3


class Stateful(Module):
    """It keeps its epoch in four ways, and leaves a frozen layer out of its checkpoints."""

    def __init__(self, epoch: int = 0):
        super().__init__()
        self.save_hyperparameters()
        self.strict_loading = False
        self.frozen = nn.Linear(1, 1)
        self.register_buffer("buffer", torch.tensor(0))

    def validation_step(self, batch):
        self.log("val_loss", CURVE[self.current_epoch])

    def on_validation_epoch_end(self):
        self.hparams.epoch = self.current_epoch + 1
        self.array, self.buffer = np.array([self.hparams.epoch]), torch.tensor(self.hparams.epoch)

    def on_save_checkpoint(self, checkpoint):
        checkpoint |= {"array": self.array, "step": checkpoint["global_step"]}
        del checkpoint["state_dict"]["frozen.weight"]

    def on_load_checkpoint(self, checkpoint):
        self.array, self.step = checkpoint["array"], checkpoint["step"]

    def predict_step(self, batch):
        kept = {"array": self.array[0], "buffer": self.buffer, "setting": self.hparams.epoch}
        return kept | {"stepped": self.step // 2}

    def test_step(self, batch):
        self.log_dict({name: float(value) for name, value in self.predict_step(batch).items()})


@pytest.mark.filterwarnings("ignore:Found keys that are in the model")
def test_all_of_a_modules_state_is_that_of_the_best_epoch(fit):
    metrics = fit("run", config=config("Stateful"), epochs=4)
    assert [value for name, value in metrics.items() if name.startswith("test_")] == [2] * 4
    assert main(["predict", *RUN]) == 0
    assert pd.read_csv("predictions.csv").to_numpy().tolist() == [[2] * 4]


def test_numpy_values_and_paths_come_back_from_a_checkpoint(fit):
    fit("run", config=config("Module"), epochs=1)
    arrays = [np.arange(6.0).reshape(2, 3)[::-1], np.array(["a", "é"]), np.zeros(0, bool)]
    state = OrderedDict(arrays=arrays, path=(Path("a/b"),), counts=Counter({np.int64(3): 2}))
    SafeCheckpointIO().save_checkpoint(read_checkpoint("run/best.ckpt") | {"own": state}, "a.ckpt")
    found = read_checkpoint("a.ckpt")["own"]
    assert state["arrays"] is arrays
    for array, expected in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
    assert (found["path"], found["counts"]) == (state["path"], state["counts"])


ACTIVATION = nn.LeakyReLU(0.3)


class WithDefaults(Module):
    def __init__(self, file: Path, names: dict, act=ACTIVATION, most=math.inf, gap=math.nan):
        super().__init__()
        self.save_hyperparameters(ignore="act")
        self.act = act

    def predict_step(self, batch):
        settings = self.hparams
        value = self.act(-torch.ones(1)).clamp_max(settings.most)
        return {"value": value, "name": settings.names[0], "text": settings.file.read_text()}


def test_any_setting_reaches_predict_as_it_reached_fit(fit):
    for name in "ab":
        Path(name).write_text(name)
    arguments = "{file: a, names: {0: cat}}"
    text = f"{{model: {{class_path: {__name__}.WithDefaults, init_args: {arguments}}}}}"
    fit("run", config=text, epochs=1)
    assert main(["validate", *RUN]) == main(["predict", *RUN, "--model.file=b"]) == 0
    assert Path("predictions.csv").read_text() == "value,name,text\n-0.3,cat,b\n"


class Sized(Module):
    def __init__(self, in_channels: int = 4, out_channels: int = 3):
        super().__init__()
        self.layer = nn.Linear(in_channels, out_channels)


class Sizes(lightning.LightningDataModule):
    num_features = 0  # until its setup
    num_classes = torch.tensor(2)

    def train_dataloader(self):
        return batches(16, 0)

    val_dataloader = predict_dataloader = train_dataloader


class Writer(BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, *_):
        Path("written").write_text(str(list(prediction.shape)))


def test_predict_has_the_sizes_and_the_callbacks_of_its_run(fit):
    names = [f"{__name__}.Writer", "ModelCheckpoint", "TQDMProgressBar"]
    options = f"--data={__name__}.Sizes", f"--trainer.callbacks={json.dumps(names)}"
    fit("run", *options, config=config("Sized"), epochs=1)
    assert main(["predict", *RUN]) == 0
    assert Path("written").read_text() == "[16, 2]"


def test_repeats_import_nothing_that_another_run_names(tmp_path, monkeypatch):
    Path("marker.py").write_text("import lightning\nclass Net(lightning.LightningModule): pass")
    monkeypatch.syspath_prepend(tmp_path)
    Path("runs/theirs/1").mkdir(parents=True)
    Path("runs/theirs/1/config.yaml").write_text("model: marker.Net")
    assert main(["fit", "--config", config("Module"), "--repeats=2", "--trainer.max_epochs=1"]) == 0
    assert "marker" not in sys.modules


class Pair(NamedTuple):
    id: list
    score: torch.Tensor


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ([[1, 2], [3, 4]], "prediction_0,prediction_1 1,2 3,4"),
        ([[1, 2], [3]], "prediction_0,prediction_1 1,2 3,"),
        ([("a", 1), ("b", 2)], "prediction_0,prediction_1 a,1 b,2"),
        (["a", None], 'prediction a ""'),
        ([{"a": torch.tensor(1)}, {"a": torch.tensor(2), "b": "x"}], "a,b 1, 2,x"),
        ({"y": [torch.tensor([1]), torch.tensor([2, 3])]}, "y_0,y_1 1, 2,3"),
        ({"y": torch.tensor([1, 2]), "loss": torch.tensor(0.5), "z": None}, "y,loss 1,0.5 2,0.5"),
        ({"id": ("a", "b"), "head": {"y": np.array([1, 2])}}, "id,head_y a,1 b,2"),
        ((["a"], torch.ones(1, dtype=torch.bfloat16)), "output_0,output_1 a,1.0"),
        (Pair([Path("a")], torch.ones(1, 1)), "id,score_0 a,1.0"),
        (torch.zeros(0, 2), "prediction_0,prediction_1"),
        (3, "prediction 3"),
    ],
    ids=str,
)
def test_each_prediction_gets_its_row(batch, expected):
    assert table_of_loaders([[batch]]).to_csv(index=False).split() == expected.split()


def test_rows_name_their_loader():
    table = table_of_loaders([[[1], [2]], [[3]]])
    assert table.to_dict("list") == {"dataloader": [0, 0, 1], "prediction": [1, 2, 3]}


@pytest.mark.parametrize(
    ("batch", "said"),
    [
        ([torch.ones(2), torch.ones(2)], "rows or columns"),
        ((torch.ones(2), torch.ones(3)), "2 in output_0 and 3 in output_1"),
        ({"y": torch.ones(1, 1), "y_0": [2]}, "two columns"),
        (object(), "return a tensor"),
        (None, "nothing"),
    ],
)
def test_predictions_that_make_no_table_are_refused(batch, said):
    with pytest.raises(ValueError, match=said):
        table_of_loaders([[batch]])


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("layer", [GCNConv, SGConv])
def test_a_layer_that_caches_its_graph_still_predicts_on_another(layer, backend):
    model = NodePredictor(3, 2, network=layer(3, 2, cached=True), backend=backend)
    first, second = (Arrays([[0], [end]], torch.eye(3)) for end in (1, 2))
    model.predict(first)
    found = model.predict(second).probabilities
    fresh = NodePredictor(3, 2, network=layer(3, 2))
    fresh.load_state_dict(model.state_dict())
    assert found == pytest.approx(fresh.predict(second).probabilities, abs=1e-6)
    alone = Predictor(model.network, model.as_predictor().record, 3)
    alone.predict(first)
    assert found == pytest.approx(alone.predict(second).probabilities, abs=1e-6)


def test_a_network_of_another_form_is_told_the_right_one():
    class Twofold(nn.Linear):
        def forward(self, x, edge_index):
            return x, x

    with pytest.raises(ValueError, match=r"called as network\(x, edge_index\)"):
        NodePredictor(3, 2, network=nn.Linear(3, 2))
    with pytest.raises(ValueError, match="return one tensor"):
        NodePredictor(3, 2, network=Twofold(3, 2)).predict(Arrays([[0], [1]], torch.eye(3)))
