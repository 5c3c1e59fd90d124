import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
ONNX = ["onnx>=1.17", "onnxruntime>=1.20"]
EQUINOX = ["equinox>=0.13.2"]
# Flax 0.12.12's NNX imports a private name that JAX 0.12.2 no longer has.
FLAX = ["flax>=0.12.4", "jax!=0.12.2"]
DICOM_CODECS = ["pylibjpeg>=2", "pylibjpeg-libjpeg>=2.1", "pylibjpeg-openjpeg>=2.2"]

setup(
    name="jax-privacy-images",
    version=re.findall(r'__version__ = "(.+)"', (ROOT / "jax_privacy/__init__.py").read_text())[0],
    description="Differentially private image classification in JAX",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["jax_privacy", "jax_privacy.*"]),
        "jax_privacy.configs",
        "jax_privacy.data.sample",
        "jax_privacy.examples",
        "jax_privacy.experiments",
    ],
    package_dir={f"jax_privacy.{x}": x for x in ("configs", "examples", "experiments")},
    package_data={
        "jax_privacy": ["py.typed"],
        "jax_privacy.report": ["*.html"],
        "jax_privacy.data.sample": ["*.npz", "LICENSE"],
    },
    entry_points={"console_scripts": ["jax-privacy = jax_privacy.cli:main"]},
    install_requires=[
        "absl-py>=2.1",
        "charset-normalizer>=3.4,<4",
        "dm-haiku>=0.0.17,<0.1",
        "filelock>=3.13",
        "huggingface-hub>=0.30",
        "jax>=0.10.2,<0.13",
        "jaxlib>=0.10.2,<0.13",
        "jinja2>=3.1",
        "matplotlib>=3.9",
        "ml-collections>=1.1,<2",
        "nibabel>=5.2,<6",
        "numpy>=2.1,<3",
        "openpyxl>=3.1,<4",
        "optax>=0.2.9,<0.3",
        "orbax-checkpoint>=0.12.13,<0.13",
        "pillow>=11.3",
        "pooch>=1.8,<2",
        "psutil>=6",
        "pyarrow>=17",
        "pydicom>=3.0.2,<4",  # 3.0.0 downloads files when it is imported.
        "randomgen>=2.1,<3",
        "safetensors>=0.5",
        "scipy>=1.14",
        "submitit>=1.5,<2",
        "tensorboardX>=2.6.4,<3",
        "tensorflow-datasets>=4.9.10,<5",
        "tqdm>=4.66",
        "xlrd>=2,<3",
    ],
    extras_require={
        "cuda": ["jax[cuda12]"],
        "dicom": DICOM_CODECS,
        "equinox": EQUINOX,
        "flax": FLAX,
        "onnx": ONNX,
        "tensorflow": ["tensorflow>=2.18", "importlib_resources"],
        "dev": [
            *DICOM_CODECS,
            *EQUINOX,
            *FLAX,
            *ONNX,
            "build",
            "dp-accounting>=0.6,<0.7",
            "hypothesis",
            "import-linter",
            "markdown-it-py",
            "mypy",
            "prv-accountant",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "setuptools",
            "xlwt",
        ],
    },
)
