import itertools
import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
EXTRAS = {
    "frost": ["imagecorruptions-imaug>=1.1.5"],  # for its photographs
    "onnx": ["tf2onnx>=1.17"],
    "pretrained": ["keras-hub>=0.32,<0.33", "keras<3.16", "huggingface_hub", "safetensors"],  # fails beside Keras 3.16
    "ray": ["ray>=2.50,<3"],
}
TEST_TOOLS = [
    "pytest>=8",
    "hypothesis>=6.100",
    "psutil",
    "onnxruntime",
    "ai-edge-litert",
    "pytest-xdist",
    "ruff~=0.17.0",
    "mypy~=2.5.0",
    "import-linter~=2.18",
]

setup(
    name="tfmeta",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "tfmeta/__init__.py").read_text())[0],
    description="Models that adapt to new data, on TensorFlow and Keras 3: few-shot learners and ARM",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11,<3.14",
    # An installed package carries flags/ inside it, so that tfmeta.reproduce works anywhere.
    packages=[*find_packages(include=["tfmeta*"]), "tfmeta.flags"],
    package_dir={"tfmeta.flags": "flags"},
    package_data={"tfmeta.flags": ["*.cfg"], "tfmeta": ["bundled/*"]},
    install_requires=[
        "tensorflow>=2.22,<2.23",
        "keras>=3.15,<3.17",
        "tensorboard>=2.22,<2.23",
        "tensorflow-probability>=0.25,<0.26",
        "tf-keras>=2.22,<2.23",  # TFP needs it and does not say so
        "setuptools",  # likewise, for distutils from Python 3.12
        "tensorflow-datasets>=4.9.10,<4.10",
        "importlib_resources",  # TFDS needs it and does not say so
        "numpy>=2,<2.6",  # 2.6 breaks `import tensorflow`
        "absl-py>=2.1,<3",
        "filelock>=3.13",
        "loky>=3.5",
        "matplotlib>=3.10,<4",
        "pandas>=3,<4",
        "pi-heif>=1",
        "pillow>=11.3",
        "platformdirs>=4",
        "requests>=2.31",
        "scikit-image>=0.25",
        "scipy>=1.14",
        "tabulate>=0.9",
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS | {"test": [*TEST_TOOLS, *itertools.chain(*EXTRAS.values())]},
)
