"""Train your own network on two datasets, leaving one person out: python own_model.py mpii.zarr xgaze.zarr EPOCHS"""

import sys

import torch
from torch import nn

import gazeprep

mpii, xgaze, epochs = gazeprep.open_store(sys.argv[1]), gazeprep.open_store(sys.argv[2]), int(sys.argv[3])


class Network(nn.Sequential):
    """Any network will do."""

    def __init__(self):
        layers = [nn.Conv2d(3, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(512, 2))

    def forward(self, batch):
        """Pitch and yaw (B, 2), in radians."""
        return super().forward(batch["image"] / 255)


results = []
for fold in gazeprep.folds(mpii):
    rows = [mpii.to_pandas().subject.isin(fold.train), xgaze.to_pandas().split == "train"]
    dataset = gazeprep.GazeDataset([mpii, xgaze], view="norm", where=rows, mirror=0.5)
    loader = gazeprep.Loader(dataset, batch_size=32, shuffle=True)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.l1_loss(network(batch), batch["pitchyaw"]).backward()
            optimizer.step()
    results.append(gazeprep.evaluate(network, mpii, view="norm", subjects=fold.test))

print(gazeprep.fold_table(results).round(2))
