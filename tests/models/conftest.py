import pytest

from air_eval.models.data.loading import load_dataset
from air_eval.synthetic.world import WorldSize, write_world
from air_eval.workflow.decompose import decompose


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    size = WorldSize(train_scenes=12, val_scenes=4, observed=8, proposals=10)
    return write_world(tmp_path_factory.mktemp("models") / "world", size)


@pytest.fixture(scope="session")
def training(world):
    return load_dataset(
        world.questions("train"), world.features("object"), scene_graphs=world.scene_graphs("train")
    )


@pytest.fixture(scope="session")
def validation(world):
    return load_dataset(world.questions("val"), world.features("object"))


@pytest.fixture
def study(world, tmp_path):
    return decompose(tmp_path / "study", world.questions("val"), world.scene_graphs("val"), synthetic=True)
