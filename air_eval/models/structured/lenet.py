"""Two-layer convolutional networks for SHAPES: (U, 9, 300) pixels, cell by cell, to (U, 9, size) features."""

from torch import Tensor, nn
from torch.nn import functional

from air_eval.datasets.shapes.world import CELL, GRID

CELL_VALUES = 3 * CELL * CELL


class PooledLeNet(nn.Sequential):
    """The classic one: two 5×5 convolutions, each max-pooled. A feature sees 18×18 pixels."""

    def __init__(self, filters: int, size: int) -> None:
        super().__init__(
            *(nn.Conv2d(3, filters, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(filters, size, 5), nn.MaxPool2d(3), nn.ReLU()),
        )

    def forward(self, cells: Tensor) -> Tensor:
        pixels = cells.view(-1, GRID, GRID, 3, CELL, CELL).permute(0, 3, 1, 4, 2, 5)
        return super().forward(pixels.reshape(-1, 3, GRID * CELL, GRID * CELL)).flatten(2).mT


class StridedLeNet(nn.Module):
    """A 10×10 convolution at stride 10, then a 3×3 one, both batch-normalised.

    A feature sees its cell and the eight around it. Both kernels are stored as matrices, as Muon needs.
    """

    def __init__(self, filters: int, size: int) -> None:
        super().__init__()
        self.cell = nn.Sequential(
            nn.Linear(CELL_VALUES, filters, bias=False), nn.BatchNorm1d(filters), nn.ReLU()
        )
        self.neighbours = nn.Linear(3 * 3 * filters, size, bias=False)
        self.finish = nn.Sequential(nn.BatchNorm2d(size), nn.ReLU())

    def forward(self, cells: Tensor) -> Tensor:
        grid = self.cell(cells.flatten(0, 1)).unflatten(0, (-1, GRID, GRID)).permute(0, 3, 1, 2)
        kernel = self.neighbours.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        return self.finish(functional.conv2d(grid, kernel, padding=1)).flatten(2).mT


LENETS = {"pooled": PooledLeNet, "strided": StridedLeNet}
