"""What counts as agreeing, and which measure a model gets."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.accuracy.examples import read_examples
from pipeline.accuracy.judge import Judge, Tally
from pipeline.accuracy.measures import cosine, matched_detections
from pipeline.config.types import Model, Postprocess, Preprocess
from pipeline.errors import InputError, RefusedError
from pipeline.model.sizes import load_sizes
from pipeline.progress import Reporter
from pipeline.vision.heads import Head
from tests.support.int8 import dense_chain, noise, save_inputs, save_scenes
from tests.support.models import save, tiny_cnn
from tests.support.yolo import tiny_yolo

HEAD = Head("detect", "yolov8", (0,), batch=1, classes=3, limit=4, score=0.25)
CAT, DOG = (0, 0, 10, 10, 0.9, 0), (20, 20, 40, 40, 0.8, 1)


def detections(*rows):
    table = np.zeros((HEAD.limit, 6), "float32")
    table[: len(rows)] = np.reshape(rows, (-1, 6))
    return [table[:, :4], table[:, 4], table[:, 5].astype("int32"), np.array([len(rows)], "int32")]


@pytest.mark.parametrize(
    ("given", "score"),
    [
        ([DOG, CAT], (4, 4)),
        ([(1, 1, 11, 11, 0.6, 0), DOG], (4, 4)),
        ([(5, 0, 15, 10, 0.9, 0), DOG], (2, 4)),
        ([(*CAT[:5], 2), DOG], (2, 4)),
        ([CAT, CAT, DOG], (4, 5)),
        ([CAT, DOG, (50, 50, 60, 60, 0.27, 0)], (4, 4)),
        ([CAT, (np.nan, 20, 40, 40, np.nan, 1)], (2, 4)),
        ([], (0, 2)),
    ],
    ids=["reordered", "near", "moved", "class", "twice", "faint", "nan", "nothing"],
)
def test_detections_are_matched_one_to_one(given, score):
    assert matched_detections(HEAD, detections(CAT, DOG), detections(*given)) == [score]


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("segment", np.eye(4, dtype="uint8"), np.eye(4, dtype="uint8")[::-1]),
        ("pose", np.ones((2, 3)), np.full((2, 3), 5)),
    ],
)
def test_masks_and_keypoints_must_match_too(kind, right, wrong):
    head, sides = replace(HEAD, kind=kind), [[*detections(CAT), np.stack([x] * 4)] for x in (right, wrong)]
    assert [matched_detections(head, sides[0], side) for side in sides] == [[(2, 2)], [(0, 2)]]


@pytest.mark.parametrize(
    ("right", "given", "similarity"),
    [
        ([3.0, 4.0], [4.0, 3.0], 0.96),
        ([1.0, 0.0], [-1.0, 0.0], 0),
        ([0.0, 0.0], [0.0, 0.0], 1),
        ([1.0, 2.0], [0.0, 0.0], 0),
        ([1.0, 2.0], [1.0, np.nan], 0),
        ([1.0, -np.inf], [2.0, -np.inf], 1),
        ([1.0, 2.0], [1.0], 0),
        ([1, 2, 3, 4], [1, 2, 3, 5], 0.75),
    ],
)
def test_cosine_takes_the_worst_output(right, given, similarity):
    same = np.ones(3)
    assert cosine([same, np.array(right)], [same, np.array(given)]).agreed == pytest.approx(similarity)


def judged(proto, folder, tmp_path, **keys):
    model = Model("net", str(save(proto, tmp_path / "net.onnx")), **keys)
    sizes = load_sizes(model, Reporter())
    judge = Judge(sizes[0].loaded, model)
    return model, [(each, judge.answer(each)) for each in read_examples(sorted(folder.iterdir()), sizes)]


def renamed(proto, name):
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = name
    return proto


@pytest.mark.parametrize(
    ("proto", "keys", "measure"),
    [
        (tiny_cnn(), {}, "top-1"),
        (renamed(tiny_cnn(), "output"), {}, "top-1"),
        (renamed(tiny_cnn(), "embedding"), {}, "cosine"),
        (tiny_cnn(), {"agreement_by": "cosine"}, "cosine"),
        (dense_chain(), {}, "cosine"),
        (dense_chain(), {"agreement_by": "top-1"}, "top-1"),
        (tiny_yolo(), {}, "detections"),
    ],
)
def test_the_measure_suits_the_model(proto, keys, measure, tmp_path):
    (value,) = proto.graph.input
    feeds = noise(1, **{value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]})
    _, [(_, right)] = judged(proto, save_inputs(tmp_path / "data", feeds), tmp_path, **keys)
    assert right.measure == measure


@pytest.mark.parametrize("measure", ["top-1", "cosine"])
def test_each_picture_of_a_batch_counts_once(measure, tmp_path):
    proto = tiny_cnn()
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 2
    pictures = save_scenes(tmp_path / "pictures", 3)
    model, answers = judged(proto, pictures, tmp_path, preprocess=Preprocess(), agreement_by=measure)
    tally = Tally()
    for example, right in answers:
        *others, (first, second) = right.arrays
        tally.add(example, right.scores([*others, np.stack([first, -1 - 9 * second])]))
    assert tally.agreement(model) == pytest.approx(2 / 3)
    assert tally.worst(5) == [(pictures / "01.png", 0)]


def test_finding_nothing_is_no_agreement(tmp_path):
    keys = {"preprocess": Preprocess(), "postprocess": Postprocess("detect", score=1)}
    model, [(example, right)] = judged(tiny_yolo(), save_scenes(tmp_path / "pictures", 1), tmp_path, **keys)
    tally = Tally()
    tally.add(example, right.scores(right.arrays))
    with pytest.raises(InputError, match="would prove nothing"):
        tally.agreement(model)


def test_masks_of_another_size_are_not_scored(tmp_path):
    pictures = save_scenes(tmp_path / "pictures", 1)
    fine, coarse = (
        judged(tiny_yolo("segment"), pictures, tmp_path, preprocess=Preprocess(), postprocess=each)[1][0][1]
        for each in (Postprocess("segment", mask_stride=2), Postprocess("segment"))
    )
    with pytest.raises(RefusedError, match=r"gives \[100, 16, 16\] where .* \[100, 32, 32\]") as refusal:
        fine.scores(coarse.arrays)
    assert refusal.value.code == "release-differs"


def test_a_classifier_with_other_classes_is_not_scored(tmp_path):
    data = save_inputs(tmp_path / "data", noise(1, input=(1, 3, 8, 8)))
    _, [(_, right)] = judged(tiny_cnn(), data, tmp_path)
    with pytest.raises(RefusedError, match=r"gives \[1, 9\] where .* \[1, 10\]"):
        right.scores_of_outputs([np.zeros((1, 9), "float32")])


def test_a_single_number_is_compared_by_its_size():
    assert cosine([np.array([[0.8]])], [np.array([[0.2]])]).agreed == pytest.approx(0.25)
