import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import air_eval as air
from air_eval.errors import AirError
from air_eval.models.data.studies import study_dataset
from air_eval.models.features.detector import choose_boxes, pool_boxes
from air_eval.models.features.make import make_features
from air_eval.models.features.resnet import find_block, load_resnet
from air_eval.models.features.settings import Extractor
from tests.core.samples import question, thing
from tests.models.toy import iou

transformers = pytest.importorskip("transformers")

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return write_resnet(tmp_path_factory.mktemp("resnet"))


def write_resnet(folder):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 3, 1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    settings = {"image_processor_type": "ConvNextImageProcessor", "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return str(folder)


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(6):
        pixels = np.random.default_rng(number).integers(256, size=(40 + number, 70, 3), dtype=np.uint8)
        Image.fromarray(pixels).convert("L" if number == 2 else "RGB").save(folder / f"0{number}.PNG")
    return folder


@pytest.mark.parametrize(("layer", "stage", "side"), [("layer3", 3, 4), ("res5a", 4, 2)])
def test_a_grid_equals_the_whole_networks_hidden_state(resnet, photos, tmp_path, layer, stage, side):
    (photos / "broken.jpg").write_bytes(b"")
    (photos / "._00.PNG").write_bytes(b"")
    made = make_features(photos, tmp_path / "store", Extractor(resnet, layer, size=64), dtype="float32")
    assert (len(made.store), made.store.grid, made.left_out) == (6, (side, side), {"unreadable photo": 1})
    assert made.store.settings["layer"] == layer
    model = transformers.ResNetModel.from_pretrained(resnet).requires_grad_(False)
    for image_id in ("02", "05"):
        pixels = np.asarray(Image.open(photos / f"{image_id}.PNG").convert("RGB").resize((64, 64))) / 255
        pixels = torch.tensor((pixels - MEAN) / STD).float().permute(2, 0, 1)[None]
        expected = model(pixels, output_hidden_states=True).hidden_states[stage][0].permute(1, 2, 0)
        assert np.allclose(made.store[image_id].features, expected, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_features(resnet, photos, tmp_path):
    cpu, gpu = (make_features(photos, tmp_path / on, Extractor(resnet), device=on) for on in ("cpu", "cuda"))
    assert np.allclose(cpu.store["03"].features, gpu.store["03"].features, rtol=2e-3, atol=1e-4)


def test_layers_by_every_name():
    names = {
        "3": (2, 22),
        "layer3": (2, 22),
        "layer3.5": (2, 5),
        "res4f": (2, 5),
        "res4b22": (2, 22),
        "res5c": (3, 2),
    }
    assert {name: find_block(name, [3, 4, 23, 3]) for name in names} == names
    for name in ("res4b22", "layer5", "layer0", "layer4.3", "res1a", "pool5"):
        with pytest.raises(AirError, match="no layer"):
            find_block(name, [3, 4, 6, 3])


def test_mistakes_are_named(resnet, photos, tmp_path):
    with pytest.raises(AirError, match="multiple of 32"):
        Extractor(size=100)
    with pytest.raises(AirError, match="cannot be loaded"):
        load_resnet(str(photos))
    with pytest.raises(AirError, match="cannot be loaded"):
        make_features(photos, tmp_path / "store", Extractor(resnet, proposals=3, detector=resnet))
    (photos / "00.jpg").write_bytes(b"")
    with pytest.raises(AirError, match="share an id"):
        make_features(photos, tmp_path / "store", Extractor(resnet))


def test_photos_in_subfolders_go_by_their_stems_unless_those_repeat(resnet, photos, tmp_path):
    for old, new in (("00", "a/00"), ("01", "a/b/same"), ("02", "c/same"), ("03", "c/04")):
        (photos / new).parent.mkdir(parents=True, exist_ok=True)
        (photos / f"{old}.PNG").rename(photos / f"{new}.png")
    store = make_features(tmp_path, tmp_path / "store", Extractor(resnet, size=32)).store
    repeated = [f"photos/{name}" for name in ("a/b/same", "c/same", "c/04", "04")]
    assert set(store.image_ids) == {"00", "05", *repeated}


@pytest.mark.parametrize("tag", [3, 6])
def test_features_lie_on_the_photo_as_the_studys_regions_do(resnet, photos, tmp_path, tag, caplog):
    exif, extractor = Image.Exif(), Extractor(resnet, "layer2", size=32)
    exif[ExifTags.Base.Orientation] = tag
    upright = Image.open(photos / "00.PNG")
    (photos / "phone").mkdir()
    upright.rotate({3: 180, 6: 90}[tag], expand=True).save(photos / "phone/tagged.png", exif=exif)

    def study_of(name, *images, **conventions):
        common = {"question": "what", "answer": "it", "regions": [{"box": [0, 0, 9, 9]}]}
        records = [common | {"question_id": i, "image": i, "conventions": conventions} for i in images]
        return air.decompose(tmp_path / name, steps=records, images=photos)

    study, stored = study_of("study", "00", "tagged"), study_of("stored", "tagged", turn_photos=False)
    own = make_features(study.path, tmp_path / "own", extractor).store
    assert "read as stored" not in caplog.text
    plain = make_features(photos, tmp_path / "plain", extractor).store
    assert "1 photos, such as tagged.png, were read as stored" in caplog.text
    assert np.allclose(own["tagged"].features, own["00"].features, atol=1e-3)
    assert not np.allclose(plain["tagged"].features, own["00"].features, atol=1e-3)

    data = air.load_dataset({"1": {"imageId": "00", "question": "what", "answer": "it"}}, plain.path)
    run = air.train("sig", data, tmp_path / "run", preset="small", settings={"epochs": 0}).checkpoint

    def attend(on, store):
        return air.attend(run, on, tmp_path / "a.npz", features=store.path, replace=True).questions

    for on, store in ((study, plain), (stored, own)):
        with pytest.raises(AirError, match=r"differs for tagged\.png"):
            attend(on, store)
    assert (attend(study, own), attend(stored, plain), attend(study_of("untagged", "00"), plain)) == (2, 1, 1)
    assert "must be of the photos" not in caplog.text
    with pytest.raises(AirError, match="Only some of the inputs"):
        make_features([study.path, stored.path], tmp_path / "mixed", extractor)
    study_dataset(study, air.write_features(tmp_path / "unknown", [own["tagged"]]))
    assert "which matters for tagged.png" in caplog.text


def test_pooling_equals_the_mean_over_pixels():
    grid = torch.rand(3, 4, 5, generator=torch.Generator().manual_seed(0))
    pixels = grid.repeat_interleave(10, 0).repeat_interleave(10, 1)
    boxes = [(0, 0, 40, 30), (3, 12, 27, 19), (31, 5, 33, 30)]
    expected = [pixels[y0:y1, x0:x1].mean((0, 1)) for x0, y0, x1, y1 in boxes] + [grid[2, 3]]
    fractions = torch.tensor([*boxes, (40, 30, 40, 30)]) / torch.tensor([40, 30, 40, 30])
    assert torch.allclose(pool_boxes(grid, fractions), torch.stack(expected), atol=1e-5)


def test_repeated_boxes_give_way_to_new_ones():
    boxes = torch.tensor([[0, 0, 0.5, 0.49], [0.6, 0.6, 1, 1], [0, 0, 0.5, 0.5]])
    scores = torch.tensor([0.8, 0.1, 0.9])
    assert torch.equal(choose_boxes(boxes, scores, 2), boxes[[2, 1]])
    assert torch.equal(choose_boxes(boxes, scores, 5), boxes[[2, 1, 0]])


def test_detr_finds_the_people_in_a_real_photo(data, tmp_path):
    """This downloads DETR and ResNet-50. A weight under the wrong name would lose them."""
    graphs = json.loads((data / "gqa/scene_graphs.json").read_text())
    photo, person = next(
        (path, thing)
        for path in sorted((data / "gqa/images").iterdir())
        for thing in graphs[path.stem]["objects"].values()
        if thing["name"] == "man" and thing["w"] > 100
    )
    (tmp_path / photo.name).symlink_to(photo)
    store = make_features(tmp_path, tmp_path / "store", Extractor(proposals=36)).store
    assert (store.kind, store.regions, store.channels) == ("object", 36, 2048)
    graph = graphs[photo.stem]
    box = np.array([person["x"], person["y"], person["x"] + person["w"], person["y"] + person["h"]])
    assert iou(store.boxes(photo.stem)[0], box / ((graph["width"], graph["height"]) * 2)) > 0.5


def test_a_sideways_photo_of_gqa_is_turned_as_its_scene_is(resnet, tmp_path):
    upright = Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (photos := tmp_path / "gqa").mkdir()
    upright.save(photos / "up.png")
    upright.rotate(90, expand=True).save(photos / "side.png", exif=exif)
    scene = {"width": 60, "height": 40, "objects": {"1": thing("lamp", 0, 0, 20, 10)}}
    scenes = dict.fromkeys(["up", "side"], scene)
    questions = {name: question(name, ("select", "lamp (1)")) for name in scenes}
    study = air.decompose(tmp_path / "study", questions, scenes, cooccurrence=scenes, images=photos)
    store = make_features(study.path, tmp_path / "store", Extractor(resnet, "layer2", size=32)).store
    assert np.allclose(store["side"].features, store["up"].features, atol=1e-3)
