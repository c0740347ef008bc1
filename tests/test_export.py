"""Exported files, run in a process that cannot import tfmeta."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from conftest import call, write_classes
from PIL import Image
from skimage import data as photographs

import tfmeta
from tfmeta.api.classifier import Classifier
from tfmeta.methods import build_learner, settings_for
from tfmeta.run_folder import Config

NAMES = ["cat, grey", "犬", "zebra"]
IMAGES = [photographs.chelsea(), photographs.coffee()[:17, :40], photographs.astronaut()[:28, :28]]
IMAGES.append(np.pad(photographs.coffee()[:30, :20], ((5, 60), (40, 30), (0, 0))))  # one that --align moves
IMAGES.append(np.tile(photographs.coffee(), (3, 2, 1))[:1003, :-5])  # pixels are left over from its blocks
RUNNER = """
import json, sys
sys.modules["tfmeta"] = None
import numpy as np, onnxruntime, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

def runner(path):
    if path.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        names = ["probabilities", "class_names"]
        return lambda image: dict(zip(names, session.run(names, {"image": image})))
    if path.endswith(".tflite"):
        return Interpreter(path).get_signature_runner()
    return tf.saved_model.load(path).signatures["serving_default"]

for path in sys.argv[1:]:
    run = runner(path)
    results = [run(image=image) for image in np.load("images.npz").values()]
    names = [name if isinstance(name, str) else name.decode() for name in np.asarray(results[0]["class_names"])]
    print(json.dumps([names, [np.asarray(result["probabilities"]).tolist() for result in results]]))
"""


def test_each_format_matches_predict(tmp_path):
    support = write_classes(tmp_path / "support", NAMES, images=2)
    call("export", "--support=support", "--out=bundled.onnx", cwd=tmp_path)
    bundled = tfmeta.load().adapt(support)
    expected = {"bundled.onnx": bundled.probabilities(IMAGES)}
    for model, suffixes in {
        "": ["", ".tflite"],
        "maml": [".onnx", ".tflite"],
        "arm_cml": [".onnx", ".tflite"],
        "protonet": [".onnx", ".tflite"],
    }.items():
        classifier = bundled
        if model:
            settings = settings_for(model=model, filters=4, way=3, classes=3, inner_steps=1)
            if model == "protonet":
                settings = settings_for(
                    filters=4, align=True, local_contrast=True, zoom=1.5, keep_map=True, cosine=True
                )
            learner = build_learner(settings)
            if model == "arm_cml":  # untrained, it would hardly tell images apart
                learner.head.kernels[0].assign(learner.head.kernels[0] * 100)
            classifier = Classifier(learner, Config(settings, {}, {}, NAMES)).adapt(support)
        for name in (f"{model or 'bundled'}{suffix}" for suffix in suffixes):
            classifier.export(tmp_path / name)
            expected[name] = classifier.probabilities(IMAGES)

    settings = settings_for(backbone="own", cosine=True)
    gelu = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(8, "gelu")])  # as in DINOv2
    classifier = Classifier(build_learner(settings, gelu), Config(settings, {}, {}, [])).adapt(support)
    classifier.export(tmp_path / "gelu.onnx")
    expected["gelu.onnx"] = classifier.probabilities(IMAGES)

    np.savez(tmp_path / "images.npz", *IMAGES)
    lines = subprocess.check_output([sys.executable, "-c", RUNNER, *expected], cwd=tmp_path, text=True).splitlines()
    for (name, wanted), (names, probabilities) in zip(expected.items(), map(json.loads, lines), strict=True):
        assert names == list(wanted.columns), name
        np.testing.assert_allclose(probabilities, wanted, atol=1e-4, err_msg=name)
        assert np.ptp(wanted.to_numpy(), axis=0).max() > 1e-3, name  # the images differ by more than the tolerance


@pytest.mark.parametrize(("name", "message"), [("photo.png", "End it in .onnx"), ("", "exists")])
def test_exporting_replaces_nothing_else(tmp_path, name, message):
    Image.fromarray(IMAGES[0]).save(tmp_path / "photo.png")
    with pytest.raises(tfmeta.InputError, match=message):
        tfmeta.load().adapt(IMAGES[:3], NAMES).export(tmp_path / name)
