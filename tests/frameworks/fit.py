"""Trains with Lightning on some ranks, with PyTorch's loader and with ours. Each rank writes a file of what it saw.

python fit.py RANKS FOLDER
"""

import json
import sys
import warnings
from pathlib import Path

import lightning
import stillvox.torch
import torch


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return index / 24 + 0.1 * torch.randn(3), index


class Model(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.net, self.make_loader, self.seen = (
            torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(3, 1)),
            make_loader,
            [],
        )

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, _):
        x, indices = batch
        loss = (self.net(x)[:, 0] - indices / 24).square().mean()
        self.seen.append([indices.tolist(), loss.item()])
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class OnPatches(Model):
    """The recipe of docs/pytorch.md."""

    def train_dataloader(self):
        patches = stillvox.torch.Patches(torch.arange(9999.0).numpy(), 3, 4)
        patches.set_epoch(self.current_epoch)
        return stillvox.torch.DataLoader(patches, 4, num_workers=1)

    def training_step(self, batch, step):
        return super().training_step((batch / 9999, batch[:, 0]), step)


def trainer(ranks, epochs, **options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    strategy = "ddp" if ranks > 1 else "auto"
    return lightning.Trainer(accelerator="cpu", devices=ranks, strategy=strategy, max_epochs=epochs, **quiet, **options)


def main():
    ranks, folder, found = int(sys.argv[1]), Path(sys.argv[2]), {}
    for name, loader_class, options in [
        ("theirs", torch.utils.data.DataLoader, {}),
        ("ours", stillvox.torch.DataLoader, {"device": "cpu", "budget": "1MiB"}),
    ]:
        lightning.seed_everything(5, workers=True)
        (first := trainer(ranks, 2)).fit(model := Model(), loader_class(Noisy(), 4, True, num_workers=1, **options))
        first.save_checkpoint(folder / f"{name}.ckpt")
        # Lightning copies a loader in another way if it is made in a hook.
        resumed = Model(lambda make=loader_class, own=options: make(Noisy(), 4, shuffle=True, **own))
        (second := trainer(ranks, 4)).fit(resumed, ckpt_path=folder / f"{name}.ckpt")
        for used in (first.train_dataloader, second.train_dataloader):
            assert type(used) is loader_class and all(getattr(used, key) == value for key, value in options.items())
        found[name] = model.seen + resumed.seen

    (first := trainer(ranks, 2, reload_dataloaders_every_n_epochs=1)).fit(model := OnPatches())
    first.save_checkpoint(folder / "patches.ckpt")
    trainer(ranks, 4, reload_dataloaders_every_n_epochs=1).fit(
        resumed := OnPatches(), ckpt_path=folder / "patches.ckpt"
    )
    found["patches"] = [starts for starts, _ in model.seen + resumed.seen]
    with warnings.catch_warnings(record=True) as caught:
        list(stillvox.torch.prefetch(torch.utils.data.DataLoader([1])))
    found["warns"] = any("every rank" in str(warning.message) for warning in caught)
    (folder / f"{second.global_rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
