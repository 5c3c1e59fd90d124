"""A release's README: how a stranger runs the model, with neither JAX nor this package."""

from collections.abc import Mapping
from typing import Any

from jax_privacy.data.images.picture import applies_to_eight_bits
from jax_privacy.models.networks.custom import Custom
from jax_privacy.release import card
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.tasks import SINGLE_LABEL

_RESIZING = {
    "crop": "image = ImageOps.fit(image, SIZE, Image.Resampling.BICUBIC)",
    "stretch": "image = image.resize(SIZE, Image.Resampling.BICUBIC)",
    "pad": """scale = min(SIZE[0] / image.width, SIZE[1] / image.height)
    width, height = (max(round(side * scale), 1) for side in image.size)
    scaled = image.resize((width, height), Image.Resampling.BICUBIC)
    image = Image.new(image.mode, SIZE)
    image.paste(scaled, ((SIZE[0] - width) // 2, (SIZE[1] - height) // 2))""",
}
_OPENING = """\
`privacy.md` says whether this model may be released, and what its privacy guarantee covers.
`model.json` lists its {count:,} classes, and `model.safetensors` holds its weights.

{card}"""
_COMMANDS = """\
## With jax-privacy-images

```
jax-privacy verify FOLDER
jax-privacy predict --model=FOLDER{config} {inputs}
jax-privacy export --model=FOLDER{config} --onnx=model.onnx
```

## With ONNX Runtime

Ask the model's owner for `model.onnx`, which the last command above writes. Its input `images` is
"""
_PAGE = """# An image classifier, trained with jax-privacy-images

{opening}

{commands}uint8, of shape (any count, {height}, {width}, {channels}). Its output `probabilities`
has a column for each class. Normalisation is inside it, but resize exactly as below.

Run `pip install onnxruntime numpy pillow`, save this as `classify.py`, and run
`python classify.py model.onnx IMAGE...`:

```python
import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

SIZE = ({width}, {height})


def pixels(path):
    image = Image.open(path)
    image.draft(None, (2 * max(SIZE),) * 2)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")){also}:
        {windowing}
        image = Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))
    image = image.convert("{mode}")
    {resizing}
    return np.asarray(image).reshape({height}, {width}, {channels})


session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
classes, thresholds = (np.array(json.loads(metadata[key])) for key in ("classes", "thresholds"))
for path in sys.argv[2:]:
    probabilities = session.run(None, {{"images": pixels(path)[None]}})[0][0]
    label = classes[{decision}].tolist()
    print(json.dumps({{"path": path, "label": label, "probabilities": probabilities.tolist()}}))
```

`predict` also applies colour profiles, puts white behind transparency, and reads DICOM and 16-bit
colour. Convert such images to plain eight-bit ones first{window}.

Convert DICOM as a viewer does: apply the rescale (pydicom's `apply_modality_lut`), then
{dicom_window}, and invert `MONOCHROME1`.
The model gives wrong answers, with no warning, for images that were scaled in another way, such as
each over its own range. So compare a few with `predict`.
"""
_PAGE_FOR_VOLUMES = """# A classifier of volumes, trained with jax-privacy-images

{opening}

{commands}uint8, of shape (any count, {slices}, {height}, {width}, {channels}): the slices of each
volume. Its output `probabilities` has a column for each class.

Run `pip install onnxruntime numpy pillow nibabel`, save this as `classify.py`, and run
`python classify.py model.onnx VOLUME.nii.gz...`. Convert a DICOM series to NIfTI first.

```python
import json
import sys

import nibabel
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

SIZE, SLICES = ({width}, {height}), {slices}


def slices(path):
    volume = nibabel.as_closest_canonical(nibabel.funcs.squeeze_image(nibabel.load(path)))
    left, back, head = volume.header.get_zooms()[:3]
    values = volume.get_fdata()[::-1, ::-1]
    if max(left, back) > 2 * head:  # It was taken in another plane than the axial one.
        values = values[:, :, ::-1].transpose((0, 2, 1) if left > back else (1, 2, 0))
    else:
        values = values.transpose(2, 1, 0)
    values = values[[(k + 1) * len(values) // (SLICES + 1) for k in range(SLICES)]]
    black, white = {window}
    if volume.get_data_dtype() == np.uint8:
        black, white = {for_eight_bits}
    return np.rint((values - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)


def pixels(plane):
    image = Image.fromarray(plane).convert("{mode}")
    {resizing}
    return np.asarray(image).reshape({height}, {width}, {channels})


session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
classes, thresholds = (np.array(json.loads(metadata[key])) for key in ("classes", "thresholds"))
for path in sys.argv[2:]:
    images = np.stack([pixels(plane) for plane in slices(path)])
    probabilities = session.run(None, {{"images": images[None]}})[0][0]
    label = classes[{decision}].tolist()
    print(json.dumps({{"path": path, "label": label, "probabilities": probabilities.tolist()}}))
```

The model gives wrong answers, with no warning, for slices that were chosen or scaled in another
way. So compare a few with `predict`.
"""
_PAGE_FOR_FEATURES = """# A classifier of feature vectors, trained with jax-privacy-images

{opening}

## Using it

Check it with `jax-privacy verify FOLDER`. In Python, `jax_privacy.load_model(FOLDER).predict(x)`
takes a float array of shape (any count, {length:,}). Ask its owner how to make those features.
"""
_POOLING = """
## One answer for each patient

The thresholds and the scores are for all the images of one patient, taken together. `predict` takes
a table, or a folder for each patient. With ONNX, pool each patient's rows of `probabilities` like
this before you compare them with the thresholds:

```python
def pool(rows):
    p = np.clip(np.asarray(rows, np.float64), 1e-30, 1 - 1e-7)
    evidence = {evidence}
    pooled = evidence.mean(axis=0) + {share} * (evidence.max(axis=0) - evidence.mean(axis=0))
    return {chances}
```
"""


def text(blueprint: Blueprint, scores: Mapping[str, Any] | None = None) -> str:
    page, pooling = _page(blueprint, card.text(blueprint, scores)), blueprint.task.pooling
    if not pooling:
        return page
    evidence, chances = "np.log(p) - np.log1p(-p)", "1 / (1 + np.exp(-pooled))"
    if blueprint.task.name == SINGLE_LABEL.name:
        chances = "np.exp(pooled) / np.exp(pooled).sum()"
        evidence = "np.log(p) - np.log(p).mean(axis=1, keepdims=True)"
        if pooling.negative is not None:
            evidence = f"np.log(p / p[:, [{pooling.negative}]])"
    return page + _POOLING.format(
        evidence=evidence, share=pooling.share_of_maximum, chances=chances
    )


def _page(blueprint: Blueprint, its_card: str) -> str:
    inputs = blueprint.preprocessing
    opening = _OPENING.format(count=len(blueprint.classes), card=its_card)
    if not inputs.size:
        return _PAGE_FOR_FEATURES.format(opening=opening, length=inputs.channels)
    (height, width), window = inputs.loaded_size, inputs.window
    is_single = blueprint.task.name == SINGLE_LABEL.name
    config = " --config=ITS_CONFIG" if isinstance(blueprint.architecture, Custom) else ""
    shared = {
        "opening": opening,
        "commands": _COMMANDS.format(
            config=config, inputs="VOLUMES" if inputs.slices else "IMAGES"
        ),
        "height": height,
        "width": width,
        "channels": inputs.channels,
        "mode": "L" if inputs.channels == 1 else "RGB",
        "resizing": _RESIZING[inputs.fit],
        "decision": "np.argmax(probabilities / thresholds)"
        if is_single
        else "probabilities > thresholds",
    }
    if inputs.slices:
        return _PAGE_FOR_VOLUMES.format(
            **shared,
            slices=inputs.slices,
            window=f"{window[0]}, {window[1]}" if window else "values.min(), values.max()",
            for_eight_bits="black, white" if applies_to_eight_bits(window) else "0, 255",
        )
    windowing = 'values = np.asarray(image, np.float32) * (255 if image.mode == "F" else 1 / 257)'
    if window:
        scale = 255 / (window[1] - window[0])
        windowing = f"values = np.asarray(image, np.float32) * {scale} - {window[0] * scale}"
    return _PAGE.format(
        **shared,
        also=' or image.mode in ("L", "RGB")' if applies_to_eight_bits(window) else "",
        windowing=windowing,
        window=f", with {window[0]:g} as black and {window[1]:g} as white" if window else "",
        dicom_window="that window" if window else "the file's own window (`apply_voi_lut`)",
    )
